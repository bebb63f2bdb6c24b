// One record of the audit log, in plain words.
import { counted, el, when } from "./dom.js";

/**
 * @typedef {object} Entry
 * @property {string} [fault] why the line cannot be trusted
 * @property {number} [seq]
 * @property {string} [time]
 * @property {string} kind
 * @property {string} [command]
 * @property {string} [input]
 * @property {boolean} [hidden]
 * @property {string} [signal]
 * @property {string} [reason]
 * @property {number} [exit_code]
 * @property {string[]} [hosts_reached]
 * @property {string[]} [hosts_refused]
 * @property {{approved?: boolean, failed?: boolean, via?: string, job?: string, paths?: unknown}} [details]
 */

/** A longer text is folded, and says so. */
const foldAfter = 300;

/** @param {Entry} entry */
export function auditRow(entry) {
  const { fault, seq, time, kind } = entry;
  return el(fault ? "tr.faulty" : "tr",
    el("td.tight.muted", String(seq ?? "")), el("td.tight", time && when(time)), el("td.tight", kind),
    el("td", folded(subject(entry))),
    el("td", fault ? el("b.bad", "Not to be trusted: " + fault) : outcome(entry)));
}

/** @param {Entry} entry */
function subject({ command, input, hidden, signal, details, hosts_reached = [], hosts_refused = [] }) {
  if (hidden) return "(keys typed with echo off)";
  const paths = Array.isArray(details?.paths) ? details.paths : [];
  const words = [command ?? input ?? signal ?? [...hosts_reached, ...hosts_refused].join(", "), details?.job, ...paths];
  return words.filter(Boolean).join(" ");
}

/** @param {string} text */
function folded(text) {
  const start = text.slice(0, foldAfter).split("\n", 4).join("\n");
  if (start === text || start + "\n" === text) return el("code", text);
  const more = el("span.warn", ` … ${counted(text.length - start.length, "more character")}`);
  return el("details", el("summary", el("code", start), more), el("code", text.slice(start.length)));
}

/** @param {Entry} entry */
function outcome({ kind, details, reason, exit_code, hosts_reached, hosts_refused }) {
  const via = details?.via ? ` (${details.via})` : "";
  if (details?.failed) return el("span.bad", "failed: " + reason);
  if (details?.approved !== undefined) return (details.approved ? "approved" : "not approved") + via;
  // A decision is recorded before it is carried out. If that fails, a later record says so.
  if (via && !reason) return "requested" + via;
  if (kind === "network") return [hosts_reached && "allowed", hosts_refused && "refused"].filter(Boolean).join(", ");
  return reason === "exit" ? `exit ${exit_code}` : (reason ?? "") + via;
}
