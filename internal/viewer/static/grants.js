// What a person has allowed beyond the server's profile and flags.
import { action } from "./actions.js";
import { api, oneAtATime } from "./api.js";
import { byID, el, fill, setText, tell } from "./dom.js";
import { Rows } from "./rows.js";

/** @typedef {{flag: string, value: string, saved: boolean}} Grant */

const rows = new Rows(el("div"), (/** @type {Grant} */ grant) => `${grant.flag} ${grant.value}`, row);
const summary = Object.assign(el("p.muted"), { role: "status" });
fill(byID("page-grants"), el("h2", "Grants"), summary, rows.node);

/**
 * The button that makes a denial's grant.
 * @param {string} command the denial's `bulkhead allow` command
 */
export function allowButton(command) {
  const node = action("", "Allow until the server ends", async () => {
    /** @type {string[]} */
    const notes = await api("grants/allow", { command });
    node.disabled = true;
    tell(notes.join(" "));
  });
  return node;
}

/**
 * @param {Grant} grant
 * @returns {import("./rows.js").Row<Grant>}
 */
function row({ flag, value }) {
  const term = el("span.muted");
  const takeBack = action("danger", "Take back", async () => {
    /** @type {string[]} */
    const notes = await api("grants/revoke", { flag, value });
    tell(notes.join(" "));
    refresh();
  });
  const node = el("div.card.bar.middle", el("code", `--${flag} ${value}`), term, takeBack);
  /** @param {boolean} inForce @param {string} text */
  const show = (inForce, text) => {
    node.classList.toggle("gone", !inForce);
    takeBack.disabled = !inForce;
    setText(term, text);
  };
  return {
    node,
    update: ({ saved }) => show(true, saved ? "Saved for this workspace" : "Until the server ends"),
    gone: () => show(false, "Taken back"),
  };
}

const refresh = oneAtATime(async () => {
  /** @type {Grant[]} */
  const grants = await api("grants");
  rows.extend(grants);
  setText(summary, grants.length ? "What commands may do beyond the server's profile and flags." : "Nothing is allowed beyond the server's profile and flags.");
}, tell);

/** @type {import("./main.js").Page} */
export const grantsPage = { enter: () => rows.show([]), refresh };
