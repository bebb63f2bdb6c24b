// Builds the page. Text only ever becomes text nodes, so nothing that a command prints can become markup.

/** @typedef {Node | string | false | undefined} Child */

/**
 * @param {string} spec a tag with classes, such as "p.muted"
 * @param {...Child} children
 */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.className = classes.join(" ");
  return fill(node, ...children);
}

/**
 * @param {HTMLElement} node
 * @param {...Child} children
 */
export function fill(node, ...children) {
  node.replaceChildren(...children.flatMap((child) => (!child ? [] : [typeof child === "string" ? visible(child) : child])));
  return node;
}

/**
 * Spells out characters that are invisible or reorder text, with which a command could look like another.
 * @param {string} text
 */
function visible(text) {
  return text.replace(/[^\P{C}\n\t]/gu, (c) => `\\u{${c.codePointAt(0)?.toString(16)}}`);
}

/** @param {string} id */
export function byID(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * A button that only changes what is shown. One with consequences comes from actions.js.
 * @param {string} label
 * @param {() => unknown} act
 */
export function button(label, act) {
  const node = /** @type {HTMLButtonElement} */ (el("button", label));
  node.onclick = act;
  return node;
}

/**
 * @param {string} label
 * @param {() => unknown} changed
 */
export function searchBox(label, changed) {
  return Object.assign(document.createElement("input"), { type: "search", placeholder: label, ariaLabel: label, oninput: changed });
}

/**
 * @param {number} n
 * @param {string} noun
 */
export function counted(n, noun) {
  return `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
}

/** @type {WeakMap<HTMLElement, string>} */
const shown = new WeakMap();

/**
 * Redraws a node only when its data has changed, so that focus and a selection of text last.
 * @param {HTMLElement} node
 * @param {unknown} data
 * @param {() => Child[]} draw
 */
export function render(node, data, draw) {
  const key = JSON.stringify(data);
  if (shown.get(node) !== key) {
    shown.set(node, key);
    fill(node, ...draw());
  }
}

/**
 * @param {HTMLElement} node
 * @param {string} text
 */
export function setText(node, text) {
  render(node, text, () => [text]);
}

let hide = 0;

/**
 * Shows a message over the page, so that nothing moves.
 * @param {unknown} message
 */
export function tell(message) {
  const node = fill(byID("message"), message instanceof Error ? message.message : String(message));
  node.hidden = false;
  clearTimeout(hide);
  hide = setTimeout(() => (node.hidden = true), 10_000);
}

/** @param {string} time */
export function when(time) {
  const date = new Date(time);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}
