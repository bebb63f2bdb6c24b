// The page of jobs: the list, and the job that is open. Only the person opens another.
import { api, oneAtATime } from "./api.js";
import { byID, fill, tell } from "./dom.js";
import { JobList } from "./joblist.js";
import { JobPane } from "./jobpane.js";

const query = /** @type {HTMLInputElement} */ (byID("query"));
const status = /** @type {HTMLSelectElement} */ (byID("status"));
const list = new JobList();

/** @type {JobPane | undefined} */
let pane;

/** @param {string} id */
function open(id) {
  // A reload must come back to this job, and not to whichever is newest by then. Any other address is the person's
  // choice, even if the page has yet to follow it.
  if (["", "#jobs"].includes(location.hash)) history.replaceState(null, "", "#jobs/" + id);
  if (id === pane?.id) return;
  pane?.close();
  pane = new JobPane(id, fill(byID("job")));
  byID("no-job").hidden = true;
  byID("job").hidden = false;
  list.mark(id);
}

const refresh = oneAtATime(async () => {
  /** @type {import("./joblist.js").Listing} */
  const listing = await api("jobs?" + new URLSearchParams({ query: query.value, status: status.value }));
  list.show(listing);
  if (!pane && listing.jobs.length > 0) open(listing.jobs[0].id);
  await pane?.refresh(listing.left_running);
}, tell);

query.oninput = status.onchange = () => {
  list.reset();
  refresh();
};
addEventListener("keydown", (event) => {
  const inField = event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement;
  // During a takeover, the slash may be part of a password that has missed the terminal.
  if (event.key !== "/" || inField || pane?.takenOver || byID("page-jobs").hidden) return;
  event.preventDefault();
  query.focus();
});

export function repaint() {
  pane?.paint();
}

/** @type {import("./main.js").Page} */
export const jobsPage = {
  enter(chosen) {
    const id = chosen || pane?.id || document.documentElement.dataset.job;
    if (id) open(id);
  },
  refresh,
};
