// Buttons with consequences. A click on one must mean what the person was looking at when they decided to click, so such a
// button ignores the second click of a double click, and rests for a moment after it has appeared, moved or acted.
import { el, tell } from "./dom.js";

/** Longer than a double click, and than a person needs to notice that something has moved. */
const restMillis = 700;

/** @type {WeakMap<Element, number>} */
const timers = new WeakMap();
/** @type {WeakMap<Element, string>} */
const places = new WeakMap();

/** @param {Element} node */
function rest(node) {
  node.ariaDisabled = "true";
  clearTimeout(timers.get(node));
  timers.set(node, setTimeout(() => (node.ariaDisabled = node.ariaBusy), restMillis));
}

/**
 * Rests the buttons within a node, whose meaning has changed though they have not moved.
 * @param {Element} node
 */
export function restWithin(node) {
  node.querySelectorAll(".action").forEach(rest);
}

/**
 * @param {string} classes such as "danger"
 * @param {string} label
 * @param {() => Promise<unknown>} act
 */
export function action(classes, label, act) {
  const node = /** @type {HTMLButtonElement} */ (el("button.action.control." + classes, label));
  let pressedAtRest = false;
  node.onpointerdown = () => (pressedAtRest = node.ariaDisabled === "true");
  node.onclick = async (event) => {
    const byPointer = event.detail > 0;
    if (node.ariaDisabled === "true" || event.detail > 1 || (byPointer && pressedAtRest)) return;
    node.ariaBusy = node.ariaDisabled = "true";
    await act().catch(tell);
    node.ariaBusy = null;
    rest(node);
  };
  return node;
}

/**
 * Where a node is, apart from scrolling, which a person does themselves.
 * @param {HTMLElement} node
 */
function placeOf(node) {
  let [left, top] = [0, 0];
  for (let at = /** @type {Element | null} */ (node); at instanceof HTMLElement; at = at.offsetParent) {
    left += at.offsetLeft;
    top += at.offsetTop;
  }
  return `${left},${top}`;
}

// An observer runs before the next event does, so no click can come between a move and the rest that follows it.
new MutationObserver(() => {
  for (const node of document.querySelectorAll("main > :not([hidden]) .action")) {
    const place = placeOf(/** @type {HTMLElement} */ (node));
    if (places.get(node) !== place) rest(node);
    places.set(node, place);
  }
}).observe(document.body, { subtree: true, childList: true, attributeFilter: ["hidden", "open"] });
