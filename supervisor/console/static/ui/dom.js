// Building the page from nodes. A string only ever becomes a text node, and never markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties A string is the class.
 * @param {...Child} children
 */
export function el(tag, properties = "", ...children) {
  const node = document.createElement(tag);
  if (typeof properties !== "string") Object.assign(node, properties);
  else if (properties) node.className = properties;
  for (const child of children) if (child) node.append(child);
  return node;
}

/** @param {Element} parent @param {...Child} children */
export function fill(parent, ...children) {
  parent.replaceChildren();
  for (const child of children) if (child) parent.append(child);
}

/** Leaves the same text alone, and with it the user's selection.
 * @param {Node} node @param {string} text */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Makes `nodes` the children. One that is in its place is not touched, and so keeps the focus.
 * @param {Element} parent @param {Element[]} nodes */
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const node of nodes) {
    if (node === next) next = node.nextElementSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * Returns a function that shows a list of items in `parent`, and draws only those that changed.
 * If the focused item goes, the one that takes its place gets the focus.
 * @template Item
 * @param {HTMLElement} parent
 * @param {(item: Item) => HTMLElement} draw
 * @returns {(items: Item[]) => void}
 */
export function keyed(parent, draw) {
  /** @type {Map<string, HTMLElement>} */
  let drawn = new Map();
  return (items) => {
    const focusedAt = [...drawn.values()].findIndex((n) => n.contains(document.activeElement));
    const next = new Map();
    /** How often each item has come so far. @type {Map<string, number>} */
    const repeats = new Map();
    for (const item of items) {
      const json = JSON.stringify(item);
      repeats.set(json, (repeats.get(json) ?? 0) + 1);
      const key = `${repeats.get(json)} ${json}`;
      next.set(key, drawn.get(key) ?? draw(item));
    }
    drawn = next;
    const nodes = [...drawn.values()];
    arrange(parent, nodes);
    if (focusedAt >= 0 && !parent.contains(document.activeElement)) {
      focusOn(nodes[focusedAt] ?? nodes.at(-1) ?? parent.closest("main") ?? parent);
    }
  };
}

/** Puts the keyboard at a node, which need not be a control. @param {HTMLElement} node */
export function focusOn(node) {
  if (node.tabIndex < 0) node.tabIndex = -1;
  node.focus({ preventScroll: true });
}
