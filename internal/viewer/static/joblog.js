// All that is retained of a job's output, as plain lines: in pages, searched, or to download.
import { address, api, jobPath, oneAtATime } from "./api.js";
import { button, counted, el, fill, searchBox, setText } from "./dom.js";

/**
 * @typedef {{number: number, text: string, stderr?: boolean, gap?: boolean}} Line
 * @typedef {{lines: Line[], total: number, matches: number, size: number}} LogPage
 */

export class JobLog {
  #query = searchBox("Search the output", () => this.#turnTo(0));
  #position = el("span.muted");
  #lines = el("div.card.log");
  #first = button("First", () => this.#turnTo(0));
  #previous = button("Previous", () => this.#turnTo(this.#skip - this.#page.size));
  #next = button("Next", () => this.#turnTo(this.#skip + this.#page.size));
  #last = button("Last", () => this.#turnTo(Infinity));
  /** @type {LogPage} */
  #page = { lines: [], total: 0, matches: 0, size: 1 };
  #skip = 0;
  /** The line that the person has asked to see in its place. */
  #sought = 0;

  /** @param {string} id */
  constructor(id) {
    const download = Object.assign(el("a.button", "Download"), { href: address(jobPath(id) + "/output"), download: "" });
    this.node = el("div", el("div.tools", this.#query, this.#position, this.#first, this.#previous, this.#next, this.#last, download), this.#lines);
    this.load = oneAtATime(() => this.#load(id), (refusal) => fill(this.#lines, el("p.empty", refusal.why)));
  }

  /**
   * @param {number} skip how many lines come before the page, or Infinity for the last
   * @param {number} [sought]
   */
  #turnTo(skip, sought = 0) {
    this.#skip = Math.max(0, skip);
    this.#sought = sought;
    this.load();
  }

  /** @param {string} id */
  async #load(id) {
    const [query, wanted] = [this.#query.value, this.#skip];
    /** @type {(skip: number) => Promise<LogPage>} */
    const ask = (skip) => api(jobPath(id) + "/log?" + new URLSearchParams({ query, skip: String(skip) }));
    let page = await ask(Math.min(wanted, Number.MAX_SAFE_INTEGER));
    let skip = wanted;
    if (skip > 0 && skip >= page.matches) {
      skip = Math.max(0, page.matches - page.size);
      page = await ask(skip);
    }
    if (query !== this.#query.value || wanted !== this.#skip) return; // another load is on its way
    this.#skip = skip;
    this.#page = page;
    this.#draw(query !== "");
    if (wanted === Infinity) this.#lines.scrollTop = this.#lines.scrollHeight;
  }

  /** @param {boolean} searching */
  #draw(searching) {
    const { lines, matches, total } = this.#page;
    const end = this.#skip + lines.length;
    const range = lines.length ? `${(this.#skip + 1).toLocaleString("en")}–${end.toLocaleString("en")} of ` : "";
    setText(this.#position, range + (searching ? `${matches.toLocaleString("en")} found in ${counted(total, "line")}` : counted(total, "line")));
    this.#first.disabled = this.#previous.disabled = this.#skip === 0;
    this.#next.disabled = end >= matches;
    fill(this.#lines, ...lines.map((line) => this.#line(line, searching)));
    this.#lines.scrollTop = 0;
    this.#lines.querySelector(".sought")?.scrollIntoView({ block: "nearest" });
  }

  /**
   * @param {Line} line
   * @param {boolean} searching
   */
  #line({ number, text, stderr, gap }, searching) {
    const showInPlace = () => {
      this.#query.value = "";
      this.#turnTo(number - 6, number);
    };
    const label = searching ? Object.assign(button(String(number), showInPlace), { title: "Show the lines around it" }) : el("span", String(number));
    return el(number === this.#sought ? "div.sought" : "div", label, el(gap ? "code.warn" : stderr ? "code.bad" : "code", text));
  }
}
