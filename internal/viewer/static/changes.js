// What is pending, for a person to apply, merge or discard. The page is live, but a file keeps its place on it until the
// person comes back, and what has arrived since they came is marked.
import { action, restWithin } from "./actions.js";
import { api, oneAtATime } from "./api.js";
import { fileBody, fileTitle, footnotes } from "./diff.js";
import { byID, counted, el, fill, render, setText, tell } from "./dom.js";
import { Rows } from "./rows.js";

/** @typedef {import("./diff.js").FileReview} FileReview */

/** @type {import("./diff.js").Review | undefined} */
let shown;
/**
 * The digest of each file when the person came to the page, or last acted on that file.
 * @type {Map<string, string> | undefined}
 */
let seen;

const rows = new Rows(el("div"), (/** @type {FileReview} */ file) => file.change.path, fileRow);
const summary = Object.assign(el("p.muted"), { role: "status" });
const notes = el("div");
const discardAll = action("danger", "Discard all", async () => confirm("Discard all pending changes? This cannot be undone.") && settleAll("discard"));
const applyAll = action("primary", "Apply all", async () => {
  const late = shown?.files.filter(isLate).map((file) => file.change.path) ?? [];
  const named = late.slice(0, 10).map((path) => JSON.stringify(path)).join("\n") + (late.length > 10 ? "\n…" : "");
  if (late.length && !confirm(`${counted(late.length, "path")} changed after you opened this page:\n${named}\n\nApply all?`)) return;
  await settleAll("apply");
});
const bar = el("div.bar", el("h2", "Pending changes"), discardAll, applyAll);
fill(byID("page-changes"), bar, summary, rows.node, notes);

/** @param {FileReview} file */
function isLate(file) {
  return seen?.get(file.change.path) !== file.digest;
}

/** @param {string} verb */
function settleAll(verb) {
  return settle(verb, "", shown?.digest);
}

/**
 * @param {string} verb
 * @param {string} path empty for all
 * @param {string | undefined} digest of what the person was shown
 */
async function settle(verb, path, digest) {
  /** @type {string[]} */
  const said = await api("changes/" + verb, { path, digest }).finally(refresh);
  tell(said.join(" "));
}

/**
 * @param {FileReview} file
 * @returns {import("./rows.js").Row<FileReview>}
 */
function fileRow(file) {
  const { path } = file.change;
  let merged = false;
  /** @param {string} verb */
  const settleFile = (verb) => settle(verb, path, file.change.dir ? shown?.digest : file.digest);
  const buttons = {
    merge: action("", "Merge", () => {
      merged = true;
      return settleFile("merge");
    }),
    discard: action("danger", "Discard", async () => confirm(`Discard ${JSON.stringify(path)}? This cannot be undone.`) && settleFile("discard")),
    apply: action("", "Apply", () => settleFile("apply")),
  };
  const [title, mark, body] = [el("div.title"), el("span.muted"), el("div")];
  const node = el("div.card.file", el("div.bar", title, mark, ...Object.values(buttons)), body);
  /** @param {boolean} pending */
  const setPending = (pending) => {
    node.classList.toggle("gone", !pending);
    for (const button of Object.values(buttons)) button.disabled = !pending;
  };
  return {
    node,
    update(now) {
      if (now.digest !== file.digest) restWithin(node);
      if (now.digest !== file.digest && merged) {
        seen?.set(path, now.digest);
        merged = false;
      }
      file = now;
      setPending(true);
      buttons.merge.hidden = !file.change.conflict;
      buttons.apply.disabled = Boolean(file.change.conflict);
      render(mark, isLate(file), () => [isLate(file) && el("span.tag.warn", "new")]);
      render(title, file.digest, () => fileTitle(file.change));
      render(body, [file.digest, file.diff.length], () => fileBody(file));
    },
    gone() {
      setPending(false);
      setText(mark, "No longer pending");
    },
  };
}

async function load() {
  const began = performance.now();
  /** @type {import("./diff.js").Review} */
  const review = await api("changes");
  if (review.digest !== shown?.digest) {
    restWithin(bar);
    if (review.files.some((file) => file.change.dir)) restWithin(rows.node); // a directory stands for all below it
  }
  shown = review;
  seen ??= new Map(review.files.map((file) => [file.change.path, file.digest]));
  rows.extend(review.files);
  applyAll.disabled = discardAll.disabled = review.total === 0;
  setText(summary, review.total ? `${counted(review.total, "path")} held until you apply or discard.` : "Nothing is pending.");
  render(notes, review.digest, () => footnotes(review));
  // A large diff must not keep the server busy.
  await new Promise((resolve) => setTimeout(resolve, performance.now() - began));
}

const refreshInTurn = oneAtATime(load, (refusal) => setText(summary, refusal.message));

function refresh() {
  refreshInTurn();
}

/** @type {import("./main.js").Page} */
export const changesPage = {
  enter() {
    shown = seen = undefined;
    rows.show([]);
    applyAll.disabled = discardAll.disabled = true;
    setText(summary, "Loading…");
  },
  refresh,
};
