// One job's output in xterm.js, and its keys while a person has taken it over.
import { canControl, jobPath } from "./api.js";
import { tell } from "./dom.js";
import { Link } from "./link.js";
import { Terminal } from "./xterm/xterm.mjs";

/**
 * @typedef {{cols: number, rows: number}} Size
 * @typedef {Size & {status: string, terminal: boolean, taken_over: boolean, ours: boolean}} State
 * @typedef {{changed: () => void, lostStart: () => void, handBack: () => void}} Listener
 */

const pipeRows = 18;
const scrollback = 10_000;

export class JobScreen {
  /** @type {State | undefined} */
  state;
  connected = false;
  #offsets = [0, 0];
  #decoders = [new TextDecoder(), new TextDecoder()];
  #resizes = new ResizeObserver(() => this.#fit());
  #closed = false;
  #host;
  #listener;
  #term;
  #link;

  /**
   * @param {string} id
   * @param {HTMLElement} host
   * @param {Listener} listener
   */
  constructor(id, host, listener) {
    this.#host = host;
    this.#listener = listener;
    this.#term = new Terminal({
      fontFamily: getComputedStyle(host).getPropertyValue("--mono"),
      fontSize: 13,
      rows: pipeRows,
      scrollback,
      scrollOnEraseInDisplay: true, // what `clear` takes off the screen goes into the scrollback
      minimumContrastRatio: 4.5,
      cursorInactiveStyle: "none",
      linkHandler: { activate() {} },
    });
    this.#term.open(host);
    this.paint();
    this.#resizes.observe(host);
    this.#ignoreSequences();
    this.#listenToKeys();
    this.#link = new Link(jobPath(id) + "/stream", {
      query: () => ({ stdout: String(this.#offsets[0]), stderr: String(this.#offsets[1]) }),
      message: (data) => (typeof data === "string" ? this.#hear(JSON.parse(data)) : this.#write(data)),
      open: (open) => {
        this.connected = open;
        listener.changed();
      },
    });
  }

  /** The job runs, and this server can act on it. */
  get live() {
    return Boolean(this.state?.ours) && this.state?.status === "running";
  }

  get typing() {
    return canControl && this.live && Boolean(this.state?.taken_over);
  }

  /** Follows the page's light or dark colours. */
  paint() {
    const { backgroundColor: background, color: foreground } = getComputedStyle(this.#host);
    this.#term.options.theme = { background, foreground, cursor: foreground, selectionBackground: "#56cfc755" };
  }

  focus() {
    this.#term.focus();
  }

  close() {
    this.#closed = true;
    this.#resizes.disconnect();
    this.#link.close();
    this.#term.dispose();
  }

  #ignoreSequences() {
    const { parser } = this.#term;
    // The server answers a program's questions about its terminal. A second answer would arrive as typing.
    for (const query of [{ final: "n" }, { prefix: "?", final: "n" }, { final: "c" }, { prefix: ">", final: "c" }, { prefix: "?", intermediates: "$", final: "p" }]) {
      parser.registerCsiHandler(query, () => true);
    }
    for (const colour of [4, 10, 11, 12]) parser.registerOscHandler(colour, () => true);
    // A program may not erase the scrollback. A full reset does, and is followed for the sake of the modes that it sets.
    parser.registerCsiHandler({ final: "J" }, ([what]) => what === 3);
    parser.registerEscHandler({ final: "c" }, () => {
      this.#listener.lostStart();
      return false;
    });
  }

  #listenToKeys() {
    this.#term.onData((data) => {
      if (this.typing && !this.#link.send({ type: "input", data })) tell("A key was not sent, since the connection is lost.");
    });
    this.#term.attachCustomKeyEventHandler((event) => {
      if (this.typing && event.ctrlKey && event.key === "]") {
        if (event.type === "keydown") this.#listener.handBack();
        return false;
      }
      return this.typing || (event.shiftKey && event.key.startsWith("Page")); // Tab must still leave
    });
  }

  /** @param {ArrayBuffer} frame */
  #write(frame) {
    const header = new DataView(frame);
    const stream = header.getUint8(0);
    const skipped = header.getBigUint64(9);
    this.#offsets[stream] = Number(header.getBigUint64(1));
    if (skipped) {
      this.#term.write(`\x1b[0;2m[… ${skipped.toLocaleString()} bytes not shown …]\x1b[0m\r\n`);
      this.#listener.lostStart();
    }
    const text = this.#decoders[stream].decode(new Uint8Array(frame, 17), { stream: true });
    this.#term.write(stream ? `\x1b[31m${text}\x1b[0m` : text, () => this.#checkScrollback());
  }

  #checkScrollback() {
    if (!this.#closed && this.#term.buffer.normal.baseY >= scrollback) this.#listener.lostStart();
  }

  /** @param {{state?: State, size?: Size, error?: string}} news */
  #hear({ state, size, error }) {
    if (error) tell(error);
    if (size) this.#resizeInTurn(size);
    if (!state) return;
    const first = !this.state;
    const wasTyping = this.typing;
    this.state = state;
    if (first) {
      this.#term.options.convertEol = !state.terminal;
      this.#term.options.reflowCursorLine = !state.terminal; // on a terminal, the shell redraws that line
      // Every later size comes at its place in the output.
      if (state.terminal) this.#term.resize(state.cols, state.rows);
      this.#fit();
    }
    this.#host.classList.toggle("typing", this.typing);
    this.#listener.changed();
    if (this.typing && !wasTyping) this.focus();
  }

  /**
   * xterm.js draws later what it is given, and what was written for the old size must be drawn at the old size.
   * @param {Size} size
   */
  #resizeInTurn({ cols, rows }) {
    this.#term.write("\0", () => {
      if (this.#closed) return;
      this.#term.resize(cols, rows);
      this.#fit();
    });
  }

  /** A terminal keeps the size that its program was given, with smaller letters if need be. Pipes take the page's width. */
  #fit() {
    const room = this.#host.clientWidth - 36;
    if (!this.state || room <= 0) return;
    const letter = 0.602; // of the font's size, in every common monospaced font
    if (this.state.terminal) {
      this.#term.options.fontSize = Math.max(10, Math.min(13, Math.floor(room / this.#term.cols / letter)));
    } else {
      this.#term.resize(Math.max(20, Math.floor(room / (13 * letter))), pipeRows);
    }
    this.#checkScrollback();
  }
}
