// The audit log: verified, searched and in pages.
import { api, oneAtATime } from "./api.js";
import { auditRow } from "./auditrow.js";
import { button, byID, counted, el, fill, render, searchBox, setText, tell, when } from "./dom.js";
import { Rows } from "./rows.js";

/** @typedef {import("./auditrow.js").Entry} Entry */

/** Where each page begins that the person has turned to. The last is the one that shows, and 0 is the newest. */
let trail = [0];
let olderStart = 0;

const verdict = Object.assign(el("p"), { id: "verdict", role: "status" });
const settings = el("div");
const query = searchBox("Search the log", () => turnTo([0]));
const newer = button("Newer", () => turnTo(trail.slice(0, -1)));
const older = button("Older", () => turnTo([...trail, olderStart]));
const rows = new Rows(el("tbody"), (/** @type {{key: string, entry: Entry}} */ row) => row.key, ({ entry }) => ({ node: auditRow(entry) }));
const empty = el("p.muted");

const load = oneAtATime(async () => {
  /** @type {{records: Entry[], older: number, on: boolean, level: string}} */
  const page = await api("audit?" + new URLSearchParams({ query: query.value, before: String(trail.at(-1)) }));
  olderStart = page.older;
  newer.disabled = trail.length === 1;
  older.disabled = page.older === 0;
  render(settings, [page.on, page.level], () => [
    !page.on && el("p.banner", "Auditing is off in this server, so nothing that it runs is recorded."),
    page.on && !["", "debug"].includes(page.level) && el("p.banner", `This server records only at level ${page.level} and above.`),
  ]);
  rows.show(keyed(page.records));
  setText(empty, page.records.length ? "" : query.value ? "No record matches." : "Nothing has been recorded.");
}, tell);

const verify = oneAtATime(async () => {
  fill(verdict, "Verifying the log…").className = "muted";
  /** @type {{records: number, fault?: string}} */
  const { records, fault } = await api("audit/verify");
  const sound = `At ${when(new Date().toISOString())} the log was sound: ${counted(records, "record")}, for all your workspaces, signed and in order.`;
  fill(verdict, fault ? "The log fails verification: " + fault : sound).className = fault ? "bad" : "good";
}, tell);

fill(byID("page-audit"),
  el("div.bar", el("h2", "Audit log"), button("Verify again", verify)), verdict, settings, el("div.tools", query, newer, older),
  el("div.wide", el("table", el("thead", el("tr", ...["No.", "Time", "Kind", "What", "Outcome"].map((title) => el("th", title)))), rows.node)), empty);

/**
 * A forged line can repeat another's number, or all of it, and must still have a row of its own.
 * @param {Entry[]} entries
 */
function keyed(entries) {
  /** @type {Map<string, number>} */
  const times = new Map();
  return entries.map((entry) => {
    const text = JSON.stringify(entry);
    times.set(text, (times.get(text) ?? 0) + 1);
    return { key: times.get(text) + text, entry };
  });
}

/** @param {number[]} pages */
function turnTo(pages) {
  trail = pages;
  newer.disabled = older.disabled = true; // until it is known where the next page begins
  load();
}

/** @type {import("./main.js").Page} */
export const auditPage = {
  enter() {
    turnTo([0]);
    verify();
  },
  // A search reads the whole log, so it is not repeated unasked.
  refresh: () => trail.length === 1 && !query.value && load(),
};
