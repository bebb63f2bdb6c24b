// Taking over a job's terminal. The server keeps the takeover, so it lasts through a reload or a lost connection.
import { action } from "./actions.js";
import { api, canControl, jobPath, oneAtATime } from "./api.js";
import { byID, el, setText, tell } from "./dom.js";

/** The strip above a terminal. Taking over and handing back are two buttons, so that a second click undoes neither. */
export class Keyboard {
  #text = Object.assign(el("span"), { id: "typing", role: "status" });
  #take;
  #giveBack;
  #path;
  #screen;

  /**
   * @param {string} id
   * @param {import("./screen.js").JobScreen} screen
   */
  constructor(id, screen) {
    this.#path = jobPath(id);
    this.#screen = screen;
    this.#take = Object.assign(action("primary", "Take over", () => api(this.#path + "/take-over", {})), { id: "take" });
    this.#giveBack = Object.assign(action("", "Hand back", () => this.handBack()), { id: "hand-back" });
    this.node = Object.assign(el("div.bar.strip", this.#text, this.#take, this.#giveBack), { hidden: true });
    // A click here must not take the keys away from the terminal.
    this.node.onmousedown = (event) => {
      event.preventDefault();
      if (screen.typing) screen.focus();
    };
  }

  async handBack() {
    await api(this.#path + "/hand-back", {}).then(() => this.#take.focus(), tell);
  }

  update() {
    const { live, state, connected } = this.#screen;
    const taken = live && Boolean(state?.taken_over);
    this.node.hidden = !live || !state?.terminal || !(canControl || taken);
    this.node.classList.toggle("taken", taken);
    this.#take.disabled = taken;
    this.#giveBack.disabled = !taken;
    let text = "The agent has this terminal.";
    if (taken && !canControl) text = "A person has taken over this terminal.";
    else if (taken && !connected) text = "The connection is lost, so keys are not sent. The terminal is still yours.";
    else if (taken) text = "You have the keyboard. What you type with echo off is not recorded. Ctrl+] hands it back.";
    setText(this.#text, text);
  }
}

/** Keeps a link in the header while a terminal is taken over, since the agent waits until it is handed back. */
export const refreshReminder = oneAtATime(async () => {
  /** @type {string[]} */
  const ids = await api("takeovers");
  const link = byID("reminder");
  link.hidden = ids.length === 0;
  link.setAttribute("href", "#jobs/" + ids[0]);
  setText(link, ids.length > 1 ? `You have ${ids.length} terminals` : "You have a terminal");
}, tell);
