// Light or dark: the system's, until the person chooses.
import { byID, fill } from "./dom.js";

const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

/** @param {() => void} changed repaints what does not follow the style sheet */
export function followTheme(changed) {
  const apply = () => {
    root.dataset.theme = localStorage.getItem("theme") ?? (prefersDark.matches ? "dark" : "light");
    fill(byID("theme"), root.dataset.theme === "dark" ? "Light" : "Dark");
    changed();
  };
  byID("theme").onclick = () => {
    localStorage.setItem("theme", root.dataset.theme === "dark" ? "light" : "dark");
    apply();
  };
  prefersDark.onchange = apply;
  apply();
}
