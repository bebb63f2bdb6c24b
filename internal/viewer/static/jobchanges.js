// What one job changed in the workspace, and the way to undo it.
import { action } from "./actions.js";
import { api, jobPath, oneAtATime, Refusal } from "./api.js";
import { fileBody, fileTitle, footnotes } from "./diff.js";
import { counted, el, fill, render } from "./dom.js";
import { server } from "./server.js";

export class JobChanges {
  node = el("div");
  #outcome = Object.assign(el("div"), { role: "status" });
  #status = "";
  #path;
  #undo = action("danger", "Undo this job", () => this.#ask(false));

  /** @param {string} id */
  constructor(id) {
    this.#path = jobPath(id);
    this.load = oneAtATime(() => this.#load(), (refusal) => this.#say(refusal.why));
  }

  /** @param {string} status */
  jobIs(status) {
    if (status === this.#status) return;
    this.#status = status;
    if (!this.node.hidden) this.load();
  }

  /** @param {string} text */
  #say(text) {
    render(this.node, text, () => [el("p.card.muted", text)]);
  }

  async #load() {
    if (this.#status === "running") return this.#say("The diff is there once the job has ended.");
    /** @type {import("./diff.js").Review} */
    const review = await api(this.#path + "/changes");
    if (review.total === 0) {
      return this.#say(server.reviewing ? "What commands write is held until you apply it, and shows on the Changes page." : "This job changed no file.");
    }
    render(this.node, review.digest, () => [
      el("div.tools", el("span", `This job changed ${counted(review.total, "path")}.`), this.#undo),
      this.#outcome,
      ...review.files.map((file) => el("div.card.file", el("div.title", ...fileTitle(file.change)), ...fileBody(file))),
      ...footnotes(review),
    ]);
  }

  /** @param {boolean} force */
  async #ask(force) {
    try {
      /** @type {string[]} */
      const notes = await api(this.#path + "/undo", { force });
      this.#undo.disabled = true;
      fill(this.#outcome, el("div.banner", ...notes.map((note) => el("div", note))));
    } catch (error) {
      if (!(error instanceof Refusal) || error.code !== "conflict") throw error;
      const text = el("span", `Nothing was undone: ${error.why}. Undoing it anyway keeps the versions that it overwrites.`);
      fill(this.#outcome, el("div.banner.bar", text, action("danger", "Undo anyway", () => this.#ask(true))));
    }
  }
}
