// What the lesser pages are made of: a frame, and parts that load themselves and stay up to date.

import { state } from "../server/state.js";
import { topbar } from "../shell/topbar.js";
import { arrange, el, keyed } from "../ui/dom.js";
import { failure, loading, sentence } from "../ui/notes.js";
import { messageOf } from "../ui/toast.js";

const RELOAD_MS = 3000;

/** @param {AbortSignal} signal @param {string} title @param {string} about @param {...Child} content */
export function page(signal, title, about, ...content) {
  const column = el("div", "column page", about && el("p", "quiet", sentence(about)), ...content);
  return el("div", "view", topbar(signal, title), el("div", "scroller", column));
}

/** @param {string} title @param {...Child} content */
export function section(title, ...content) {
  return el("section", "stack", el("h2", "", title), ...content);
}

/**
 * Loads a value now and every few seconds. Until then, or on a failure, it says so.
 * @template Value
 * @param {AbortSignal} signal
 * @param {() => Promise<Value>} load
 * @param {(value: Value) => HTMLElement[]} draw It is called when the value has changed.
 */
export function live(signal, load, draw, { repeats = true } = {}) {
  const node = el("div", "stack", loading());
  let [shown, started, finished] = ["", 0, 0];
  /** @param {number} attempt @param {string} version @param {() => HTMLElement[]} nodes */
  const show = (attempt, version, nodes) => {
    if (attempt < finished) return;
    finished = attempt;
    if (version !== shown) arrange(node, nodes());
    shown = version;
  };
  async function reload() {
    const attempt = ++started;
    try {
      const value = await load();
      show(attempt, JSON.stringify(value), () => draw(value));
    } catch (error) {
      show(attempt, `failed: ${messageOf(error)}`, () => [failure(error, reload)]);
    }
  }
  const isDue = () =>
    (repeats || shown.startsWith("failed")) &&
    started === finished &&
    state.reachable &&
    !document.hidden;
  const timer = setInterval(() => isDue() && reload(), RELOAD_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  reload();
  return { node, reload };
}

/**
 * @param {AbortSignal} signal
 * @param {{load: () => Promise<Json[]>, row: (item: Json) => Child[], empty: string}} list
 * `empty` says what to do if there is nothing.
 */
export function liveList(signal, { load, row, empty }) {
  const rows = el("ul", "rows");
  const nothing = el("p", "nothing", sentence(empty));
  const show = keyed(rows, (/** @type {Json} */ item) => el("li", "", ...row(item)));
  return live(signal, load, (items) => {
    show(items);
    return [items.length ? rows : nothing];
  });
}

/** A row's name, with lesser facts under it. @param {Child} name @param {...Child} facts */
export function lines(name, ...facts) {
  const lesser = facts.map((fact) => fact && el("small", "", fact));
  return el("div", "grow lines", el("strong", "", name), ...lesser);
}
