// A file's change, as the pending changes and a job's own both show it.
import { counted, el } from "./dom.js";

/**
 * @typedef {{path: string, kind: "created" | "modified" | "deleted", dir?: boolean, conflict?: boolean, protected?: string}} Change
 * @typedef {{change: Change, diff: string, binary: boolean, cut: boolean, digest: string}} FileReview
 * @typedef {{files: FileReview[], total: number, notes: string[], digest: string}} Review
 */

/** @param {Change} change */
export function fileTitle({ kind, path, dir }) {
  return [el("span.kind." + { created: "good", modified: "warn", deleted: "bad" }[kind], kind), el("code", path + (dir ? "/" : ""))];
}

/** @param {FileReview} file */
export function fileBody({ change, diff, binary, cut }) {
  const lines = diff ? colour(diff) : [];
  return [
    change.conflict && el("p.bad", "The host's copy has changed too."),
    change.protected && el("p.warn", "Held back: " + change.protected),
    lines.length > 0 && el("pre.diff", ...lines),
    binary && el("p.muted", "A binary file."),
    cut && el("p.warn", "The rest of this file's diff is too long for the page. ", el("code", "bulkhead changes diff"), " prints it."),
  ];
}

/**
 * What a review holds besides its files.
 * @param {Review} review
 */
export function footnotes({ files, total, notes }) {
  const saidAtTheFile = /^(conflict, |apply holds back )/;
  return [
    total > files.length && el("p.banner", `This leaves out ${counted(total - files.length, "more path")}. `, el("code", "bulkhead changes list"), " names them all."),
    ...notes.filter((note) => !saidAtTheFile.test(note)).map((note) => el("p.muted", note)),
  ];
}

/** @param {string} diff */
function colour(diff) {
  let inHunk = false;
  return diff.replace(/\n$/, "").split("\n").flatMap((line) => {
    inHunk = line.startsWith("@@") || (inHunk && /^[-+ \\]/.test(line));
    if (!inHunk && /^(index |--- |\+\+\+ |(new|deleted) file mode 100644)/.test(line)) return [];
    const tone = inHunk ? { "+": "good", "-": "bad", "@": "running" }[line[0]] : "muted";
    return [el("span." + (tone ?? ""), line)];
  });
}
