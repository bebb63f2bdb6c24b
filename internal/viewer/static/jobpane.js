// One job. A pane and all its buttons are made for that job alone, so none of them can act on another.
import { action } from "./actions.js";
import { api, jobPath } from "./api.js";
import { button, el, fill, render, setText } from "./dom.js";
import { JobChanges } from "./jobchanges.js";
import { JobLog } from "./joblog.js";
import { Keyboard } from "./keyboard.js";
import { explain, facts } from "./receipt.js";
import { JobScreen } from "./screen.js";

/**
 * @param {string} spec
 * @param {string} id
 */
const part = (spec, id) => Object.assign(el(spec), { id });

export class JobPane {
  #command = Object.assign(part("pre", "command"), { tabIndex: 0, ariaLabel: "Command" });
  #facts = part("p.facts", "facts");
  #receipt = part("div", "receipt");
  #notice = el("span.warn");
  #output = el("div");
  #stop;
  #screen;
  #keyboard;
  #changes;
  #leftRunning = false;
  #loaded = false;

  /**
   * @param {string} id
   * @param {HTMLElement} node
   */
  constructor(id, node) {
    this.id = id;
    this.#stop = Object.assign(action("danger", "Stop", () => api(jobPath(id) + "/stop", {})), { id: "stop", hidden: true });
    this.#changes = new JobChanges(id);
    const terminal = part("div", "terminal");
    const screenView = el("div", terminal);
    const log = new JobLog(id);
    const tabs = this.#tabs([
      ["Screen", screenView, () => {}],
      ["Log", log.node, () => log.load()],
      ["Diff", this.#changes.node, () => this.#changes.load()],
    ]);
    fill(this.#output, tabs, screenView, log.node, this.#changes.node);
    fill(node, el("div.bar", this.#command, this.#stop), this.#facts, this.#output, this.#receipt);
    node.scrollTop = 0;

    this.#screen = new JobScreen(id, terminal, {
      changed: () => this.#showState(),
      lostStart: () => setText(this.#notice, "Earlier output is not on this screen. The log has all that is retained."),
      handBack: () => this.#keyboard.handBack(),
    });
    this.#keyboard = new Keyboard(id, this.#screen);
    screenView.prepend(this.#keyboard.node);
  }

  get takenOver() {
    return this.#screen.typing;
  }

  paint() {
    this.#screen.paint();
  }

  close() {
    this.#screen.close();
  }

  /** @param {string[]} leftRunning the jobs that have ended, and whose processes have not */
  async refresh(leftRunning) {
    /** @type {import("./receipt.js").Receipt} */
    const receipt = await api(jobPath(this.id));
    this.#loaded = true;
    this.#leftRunning = leftRunning.includes(this.id);
    this.#output.hidden = Boolean(receipt.outcome.refusal);
    setText(this.#command, receipt.command);
    render(this.#facts, [receipt, this.#leftRunning], () => facts(receipt, this.#leftRunning));
    render(this.#receipt, receipt, () => explain(receipt));
    this.#changes.jobIs(receipt.outcome.status);
    this.#showState();
  }

  #showState() {
    // Nobody can stop a job before they can read which it is.
    this.#stop.hidden = !this.#loaded || !(this.#screen.live || this.#leftRunning);
    this.#keyboard.update();
  }

  /** @param {[label: string, view: HTMLElement, opened: () => void][]} views */
  #tabs(views) {
    /** @param {number} chosen */
    const choose = (chosen) => {
      views.forEach(([, view], i) => {
        view.hidden = i !== chosen;
        tabs[i].ariaPressed = String(i === chosen);
      });
      views[chosen][2]();
    };
    const tabs = views.map(([label], i) => button(label, () => choose(i)));
    choose(0);
    return el("div.tabs", ...tabs, this.#notice);
  }
}
