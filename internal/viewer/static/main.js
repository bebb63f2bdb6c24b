// Chooses the page, and keeps it current.
import { alertsPage } from "./alerts.js";
import { canControl } from "./api.js";
import { approvalsPage } from "./approvals.js";
import { auditPage } from "./audit.js";
import { changesPage } from "./changes.js";
import { byID, fill } from "./dom.js";
import { grantsPage } from "./grants.js";
import { jobsPage, repaint } from "./jobs.js";
import { refreshReminder } from "./keyboard.js";
import { Link } from "./link.js";
import { server } from "./server.js";
import { followTheme } from "./theme.js";

/**
 * @typedef {object} Page
 * @property {(part: string) => void} [enter] is called as the person comes to it, with what follows its name in the address
 * @property {() => unknown} refresh is called then, and whenever something may have changed
 * @property {boolean} [counts] it has a count in the header, and so is refreshed while another page shows
 */

/** @type {Map<string, Page>} */
const pages = new Map(Object.entries({
  jobs: jobsPage,
  changes: changesPage,
  ...(canControl && { approvals: approvalsPage, grants: grantsPage, alerts: alertsPage, audit: auditPage }),
}));
let current = "jobs";

function refresh() {
  for (const [name, page] of pages) if (name === current || page.counts) page.refresh();
  if (canControl) refreshReminder();
}

function navigate() {
  const [name, part = ""] = location.hash.slice(1).split("/");
  current = pages.has(name) ? name : "jobs";
  for (const name of pages.keys()) byID("page-" + name).hidden = name !== current;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.getAttribute("href") === "#" + current ? "page" : null;
  pages.get(current)?.enter?.(part);
  refresh();
}

fill(byID("workspace"), `${server.workspace} · ${server.profile} profile`);
followTheme(repaint);
onhashchange = navigate;
for (const link of document.querySelectorAll("nav a")) {
  // A click on the page that is open clears what has been dealt with.
  link.addEventListener("click", () => link.getAttribute("href") === location.hash && navigate());
}
navigate();
new Link("events", {
  message: refresh,
  open: (open) => (fill(byID("connection"), open ? "Live" : "Reconnecting").className = open ? "good" : "warn"),
});
