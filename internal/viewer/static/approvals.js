// Questions for the person. A card keeps its place when it is answered or withdrawn, so that no other slides under the pointer.
import { action } from "./actions.js";
import { api, oneAtATime } from "./api.js";
import { byID, counted, el, fill, setText, tell, when } from "./dom.js";
import { Rows } from "./rows.js";

/**
 * @typedef {object} Question
 * @property {string} ref
 * @property {string} kind
 * @property {string} subject
 * @property {string} dir
 * @property {string} reason
 * @property {string} risk
 * @property {string} [purpose]
 * @property {string} expires
 * @property {boolean} awaited a call waits for the answer
 */

const rows = new Rows(el("div"), (/** @type {Question} */ question) => question.ref, card);
const summary = Object.assign(el("p.muted"), { role: "status" });
fill(byID("page-approvals"), el("h2", "Approvals"), summary, rows.node);

/**
 * @param {Question} question
 * @returns {import("./rows.js").Row<Question>}
 */
function card(question) {
  const { ref, kind, subject, purpose, reason, risk, dir, expires } = question;
  const status = el("span.status");
  let answeredHere = false;
  /** @param {string} text */
  const close = (text) => {
    setText(status, text);
    node.classList.add("gone");
    for (const button of buttons) button.disabled = true;
  };
  /** @param {boolean} approved */
  const answer = (approved, lasting = false) => async () => {
    await api("approvals/" + ref, { approved, lasting });
    answeredHere = true;
    const later = ` It takes effect if the agent sends the same again before ${when(expires)}.`;
    close(approved ? "Approved." + (question.awaited ? "" : later) : "Refused.");
  };
  const buttons = [
    action("danger", "Refuse", answer(false)),
    ...(kind === "host" ? [action("", "Until the server ends", answer(true, true))] : []),
    action("primary", "Approve once", answer(true)),
  ];
  const lines = subject.split("\n").length;
  // The buttons come after the command, so that whoever reaches them has passed all of it.
  const node = el("div.card",
    el("p.facts", el("span", kind), lines > 1 && el("span", counted(lines, "line")), risk && el("span", risk + " risk"), el("code", dir)),
    el("pre.subject", subject),
    purpose && el("p", el("span.muted", "The agent's purpose: "), purpose),
    el("p", el("span.muted", "Asked because: "), reason),
    el("div.bar.answer", status, el("div.choices", ...buttons)));
  return {
    node,
    update(now) {
      question = now;
      const waiting = now.awaited ? "The agent is waiting." : "The agent has stopped waiting, but can send it again.";
      if (!answeredHere) setText(status, `${waiting} Open until ${when(expires)}.`);
    },
    gone() {
      if (!answeredHere) close("No longer open: it was cancelled, has expired or was answered elsewhere.");
    },
  };
}

/** @type {import("./main.js").Page} */
export const approvalsPage = {
  counts: true,
  enter: () => rows.show([]),
  refresh: oneAtATime(async () => {
    /** @type {Question[]} */
    const questions = await api("approvals");
    const open = questions.length;
    setText(byID("approvals-count"), open ? String(open) : "");
    document.title = (open ? `(${open}) ` : "") + "Bulkhead";
    setText(summary, open ? "An approval works once, for exactly what is shown." : "Nothing is waiting for you.");
    if (!byID("page-approvals").hidden) rows.extend(questions);
  }, tell),
};
