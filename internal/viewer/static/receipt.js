// A receipt in plain words.
import { el, when } from "./dom.js";
import { allowButton } from "./grants.js";
import { server } from "./server.js";

/**
 * @typedef {{status: string, exit_code?: number, signal?: string, reason?: string}} Outcome
 * @typedef {{kind: string, target?: string, rule: string, fix?: string, allow?: string, confidence: string}} Denial
 * @typedef {object} Receipt
 * @property {string} id
 * @property {string} command
 * @property {string} backend
 * @property {string} profile
 * @property {string} policy_digest
 * @property {string} [cwd]
 * @property {string} started_at
 * @property {string} [ended_at]
 * @property {Outcome & {refusal?: {message: string, fix: string}}} outcome
 * @property {Record<string, string>} enforced
 * @property {Record<string, string>} missing
 * @property {{cpu_ms: number, peak_memory_bytes: number}} [usage]
 * @property {{via: string, at: string}} [approval]
 * @property {Denial[]} [denials]
 * @property {string[]} [notices]
 * @property {string[]} [hosts_reached]
 */

/** @type {Record<string, string>} */
const reasons = { timeout: "Timed out", cancelled: "Cancelled", killed: "Stopped", idle: "Idle too long", oom: "Out of memory", detached: "Left running" };

/**
 * @param {Outcome} outcome
 * @param {boolean} leftRunning the command has ended, and something that it started has not
 * @returns {[tone: string, words: string]}
 */
export function verdict({ status, exit_code, signal, reason = "" }, leftRunning) {
  if (status === "running") return ["running", "Running"];
  if (status === "refused") return ["warn", "Refused"];
  if (leftRunning) return ["running", "Still running in the background"];
  if (reasons[reason]) return ["warn", reasons[reason]];
  if (exit_code === undefined && !signal) return ["muted", "Outcome unknown"];
  return [exit_code === 0 ? "good" : "bad", signal ? `Ended by ${signal}` : `Exit ${exit_code}`];
}

/**
 * @param {Receipt} r
 * @param {boolean} leftRunning
 */
export function facts(r, leftRunning) {
  const [tone, words] = verdict(r.outcome, leftRunning);
  const ms = r.ended_at ? Date.parse(r.ended_at) - Date.parse(r.started_at) : -1;
  return [
    el("span.tag." + tone, words),
    leftRunning && el("span", "The command itself: " + verdict(r.outcome, false)[1]),
    el("span", when(r.started_at)),
    ms >= 0 && el("span", ms < 1000 ? `${ms} ms` : `${(ms / 1000).toFixed(1)} s`),
    r.usage && !leftRunning && el("span", `${r.usage.cpu_ms} ms of CPU, ${Math.ceil(r.usage.peak_memory_bytes / 2 ** 20)} MiB at peak`),
    r.cwd && el("code", r.cwd),
  ];
}

/** @param {Denial} denial */
function denialCard({ kind, target = "", rule, fix, allow, confidence }) {
  return el("div.card",
    el("p", el("code", `${kind} ${target}`), ` (${confidence}): ${rule}.`),
    fix && el("div.bar.middle", el("p.muted", "To allow it: ", el("code", allow ?? fix)), allow && allowButton(allow)));
}

/** @param {Receipt} r */
export function explain(r) {
  const { refusal } = r.outcome;
  if (refusal) return [el("h3", "Nothing ran"), el("div.card", el("p", refusal.message), el("p.muted", refusal.fix && "Fix: " + refusal.fix))];
  const notes = [
    r.approval && `A person approved this through the ${r.approval.via} at ${when(r.approval.at)}.`,
    r.hosts_reached && `Hosts reached: ${r.hosts_reached.join(", ")}.`,
    ...(r.notices ?? []),
  ].filter(Boolean);
  /** @param {string} title @param {boolean} held */
  const list = (title, held) => {
    const rows = server.guarantees.filter(([name]) => name in r.enforced === held).map(([name, meaning]) =>
      el("li", el(held ? "b.good" : "b.warn", held ? "✓" : "✕"), el("div", meaning, el("small", held ? r.enforced[name] : r.missing[name]))));
    return rows.length > 0 && el("div", el("h3", title), el("ul.guarantees", ...rows));
  };
  return [
    r.denials && el("h3", "Blocked by the policy"),
    ...(r.denials ?? []).map(denialCard),
    notes.length > 0 && el("h3", "Notes"),
    ...notes.map((note) => el("div.card", note)),
    list(`Enforced by ${r.backend}, under the ${r.profile} profile`, true),
    list("Not enforced", false),
    el("p.facts", `Receipt ${r.id} · policy ${r.policy_digest.slice(0, 19)}`),
  ];
}
