// The list of jobs, newest first. While the pointer is over it, no row moves.
import { byID, counted, el, render, setText, when } from "./dom.js";
import { verdict } from "./receipt.js";
import { Rows } from "./rows.js";

/**
 * @typedef {import("./receipt.js").Outcome & {id: string, command: string, started: string, terminal?: boolean}} Job
 * @typedef {{jobs: Job[], total: number, left_running: string[]}} Listing
 */

export class JobList {
  #node = byID("jobs");
  #rows = new Rows(this.#node, (/** @type {Job} */ job) => job.id, (job) => this.#row(job));
  /** @type {Listing} */
  #listing = { jobs: [], total: 0, left_running: [] };
  #openID = "";
  #pointedAt = false;

  constructor() {
    this.#node.onpointermove = this.#node.onpointerdown = () => (this.#pointedAt = true);
    this.#node.onpointerleave = (event) => {
      this.#pointedAt = false;
      // A finger leaves before its click comes, and the next refresh is soon enough.
      if (event.pointerType === "mouse") this.show(this.#listing);
    };
    this.#node.onkeydown = (event) => {
      const item = document.activeElement?.parentElement;
      const next = { ArrowDown: item?.nextElementSibling, ArrowUp: item?.previousElementSibling }[event.key]?.querySelector("a");
      if (!next) return;
      event.preventDefault();
      next.focus();
      next.click();
    };
  }

  /** Lets the next listing replace the rows wherever the pointer is, since the person has asked for it. */
  reset() {
    this.#pointedAt = false;
  }

  /** @param {string} id of the job that is open */
  mark(id) {
    this.#openID = id;
    // A row that is held still may be in the listing no longer, so this goes by the links.
    for (const link of this.#node.querySelectorAll("a")) this.#markLink(link);
  }

  /** @param {HTMLAnchorElement} link */
  #markLink(link) {
    const open = link.hash === "#jobs/" + this.#openID;
    link.tabIndex = open ? 0 : -1; // arrows move within the list, and Tab leaves it
    link.ariaCurrent = open ? "true" : null;
  }

  /** @param {Listing} listing */
  show(listing) {
    this.#listing = listing;
    const { jobs, total } = listing;
    const holdStill = this.#pointedAt && this.#rows.size > 0;
    const waiting = holdStill ? this.#rows.update(jobs) : 0;
    if (!holdStill) this.#rows.show(jobs);
    const all = total > jobs.length ? `The newest ${jobs.length} of ${counted(total, "job")}` : counted(total, "job");
    setText(byID("jobs-total"), waiting ? `${waiting} more when the pointer leaves the list` : all);
  }

  /**
   * @param {Job} job
   * @returns {import("./rows.js").Row<Job>}
   */
  #row({ id }) {
    const link = Object.assign(document.createElement("a"), { href: "#jobs/" + id, draggable: false });
    const update = (/** @type {Job} */ job) => {
      const [tone, words] = verdict(job, this.#listing.left_running.includes(id));
      render(link, [tone, words], () => [
        el("code", job.command),
        el("small", el("span." + tone, words + (job.terminal ? " · terminal" : "")), el("span.muted", when(job.started))),
      ]);
    };
    this.#markLink(link);
    return { node: el("li", link), update };
  }
}
