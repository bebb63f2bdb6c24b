// Alerts, and the matches that raised none because their rule had only just done so.
import { action } from "./actions.js";
import { api, oneAtATime } from "./api.js";
import { byID, counted, el, fill, render, setText, tell, when } from "./dom.js";
import { Rows } from "./rows.js";

/**
 * @typedef {{time: string, command: string}} Match
 * @typedef {{rule_name: string, severity: string, count: number, latest?: Match[]}} Suppression
 * @typedef {object} Alert
 * @property {string} id
 * @property {string} rule_name
 * @property {string} severity
 * @property {string} time
 * @property {boolean} acknowledged
 * @property {{command: string, reason?: string}} record
 * @property {number} [suppressed]
 * @property {Match[]} [suppressed_latest]
 */

const alerts = new Rows(el("div"), (/** @type {Alert} */ alert) => alert.id, alertCard);
const suppressions = new Rows(el("div"), (/** @type {Suppression} */ one) => one.rule_name, suppressionCard);
const summary = el("p.muted");
const off = Object.assign(el("p.banner", "Alerts or auditing are off in this server, so it raises no alerts."), { hidden: true });
fill(byID("page-alerts"), el("h2", "Alerts"), summary, off, suppressions.node, alerts.node);

/** @param {{severity: string, rule_name: string}} rule */
function heading({ severity, rule_name }) {
  return [el("span.tag." + ({ low: "muted", medium: "warn" }[severity] ?? "bad"), severity), " ", el("b", rule_name)];
}

/**
 * @param {number} count
 * @param {Match[] | null | undefined} latest
 */
function matchList(count, latest) {
  const kept = latest ?? [];
  return [
    ...kept.toReversed().map((match) => el("p", el("span.muted", when(match.time) + " "), el("code", match.command))),
    count > kept.length && el("p.muted", `The audit log has the ${count - kept.length} before these.`),
  ];
}

/**
 * @param {Alert} alert
 * @returns {import("./rows.js").Row<Alert>}
 */
function alertCard(alert) {
  const { id, record, suppressed = 0 } = alert;
  const acknowledge = action("", "Acknowledge", () => api(`alerts/${encodeURIComponent(id)}/acknowledge`, {}));
  const node = el("div.card",
    el("div.bar", el("div", ...heading(alert)), acknowledge),
    el("p", el("code", record.command)),
    el("p.facts", el("span", when(alert.time)), record.reason !== "exit" && record.reason),
    suppressed > 0 && el("details", el("summary", `${suppressed} more suppressed before this one`), ...matchList(suppressed, alert.suppressed_latest)));
  const update = (/** @type {Alert} */ { acknowledged }) => {
    acknowledge.disabled = acknowledged;
    setText(acknowledge, acknowledged ? "Acknowledged" : "Acknowledge");
  };
  return { node, update };
}

/** @returns {import("./rows.js").Row<Suppression>} */
function suppressionCard() {
  const [title, body] = [el("summary"), el("div")];
  const update = (/** @type {Suppression} */ one) => {
    render(title, one.count, () => [...heading(one), ` · ${one.count} suppressed since its last alert`]);
    render(body, one, () => matchList(one.count, one.latest));
  };
  return { node: el("details.card", title, body), update };
}

/** @type {import("./main.js").Page} */
export const alertsPage = {
  counts: true,
  refresh: oneAtATime(async () => {
    /** @type {{alerts: Alert[], suppressed: Suppression[], on: boolean}} */
    const now = await api("alerts");
    const unseen = now.alerts.filter((alert) => !alert.acknowledged && alert.severity !== "low").length;
    setText(byID("alerts-count"), unseen ? String(unseen) : "");
    setText(summary, now.alerts.length ? `The latest ${counted(now.alerts.length, "alert")}, for all your workspaces.` : "There are no alerts.");
    off.hidden = now.on;
    suppressions.show(now.suppressed);
    alerts.show(now.alerts);
  }, tell),
};
