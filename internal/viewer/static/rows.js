/**
 * @template Item
 * @typedef {{node: HTMLElement, update?: (item: Item) => void, gone?: () => void}} Row
 */

/**
 * A list in which each item keeps its node. A click that spans a redraw then lands, and focus and selection last.
 * @template Item
 */
export class Rows {
  /** @type {Map<string, Row<Item>>} */
  #rows = new Map();
  #keyOf;
  #create;

  /**
   * @param {HTMLElement} node
   * @param {(item: Item) => string} keyOf
   * @param {(item: Item) => Row<Item>} create
   */
  constructor(node, keyOf, create) {
    this.node = node;
    this.#keyOf = keyOf;
    this.#create = create;
  }

  get size() {
    return this.#rows.size;
  }

  /**
   * Shows these items and no others, in this order.
   * @param {Item[]} items
   */
  show(items) {
    for (const [key, row] of this.#absent(items)) {
      row.node.remove();
      this.#rows.delete(key);
    }
    let next = this.node.firstElementChild;
    for (const item of items) {
      const { node } = this.#updated(item);
      if (node === next) next = node.nextElementSibling;
      else this.node.insertBefore(node, next);
    }
  }

  /**
   * Shows these items and moves no row: new ones come last, and one whose item has gone is told so and stays.
   * @param {Item[]} items
   */
  extend(items) {
    for (const [, row] of this.#absent(items)) row.gone?.();
    for (const item of items) {
      const { node } = this.#updated(item);
      if (!node.parentNode) this.node.append(node);
    }
  }

  /**
   * Updates the rows that are there, and returns how many items have none.
   * @param {Item[]} items
   */
  update(items) {
    const known = items.filter((item) => this.#rows.has(this.#keyOf(item)));
    for (const item of known) this.#updated(item);
    return items.length - known.length;
  }

  /** @param {Item[]} items */
  #absent(items) {
    const keys = new Set(items.map(this.#keyOf));
    return [...this.#rows].filter(([key]) => !keys.has(key));
  }

  /** @param {Item} item */
  #updated(item) {
    const key = this.#keyOf(item);
    const row = this.#rows.get(key) ?? this.#create(item);
    this.#rows.set(key, row);
    row.update?.(item);
    return row;
  }
}
