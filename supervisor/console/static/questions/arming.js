// One gesture answers one question, and only one that was on screen long enough to be seen.
//
// A group of buttons is live once it has stood still, uncovered and in view for a moment. An answer
// starts that moment again for every group, and a press must begin while its button is live.

import { handler } from "../ui/controls.js";
import { el } from "../ui/dom.js";

const SEEN_MS = 700;
const LOOK_MS = 100;
const SLACK_PIXELS = 4;

/** @type {Set<Guard>} */
const guards = new Set();
let timer = 0;

export class Guard {
  node = el("div", "choices");
  #spot = { x: 0, y: 0 };
  #stillSince = Number.POSITIVE_INFINITY;
  #isLive = false;
  #pressBeganLive = false;

  constructor() {
    guards.add(this);
    timer ||= setInterval(lookAtAll, LOOK_MS);
    this.node.onpointerdown = () => {
      this.#pressBeganLive = this.look();
    };
    this.node.onkeydown = (event) => {
      if (event.repeat && event.key !== "Tab") event.preventDefault();
    };
  }

  /** @param {string} label @param {string} style @param {() => Promise<unknown>} action */
  add(label, style, action) {
    const node = el("button", { className: style, type: "button", ariaDisabled: "true" }, label);
    const act = handler(async () => {
      for (const guard of guards) guard.#startOver();
      await action();
    });
    node.onclick = (event) => {
      const byPointer = event.detail > 0;
      if (this.look() && (!byPointer || this.#pressBeganLive)) act(event);
    };
    this.node.append(node);
  }

  /** Returns whether the buttons are live now. */
  look() {
    const { x, y } = this.node.getBoundingClientRect();
    const hasMoved = Math.hypot(x - this.#spot.x, y - this.#spot.y) > SLACK_PIXELS;
    if (hasMoved) this.#spot = { x, y };
    if (document.hidden || ![...this.node.children].some(isInView)) this.#startOver();
    else if (hasMoved || this.#stillSince > performance.now()) this.#stillSince = performance.now();
    this.#setLive(performance.now() - this.#stillSince >= SEEN_MS);
    return this.#isLive;
  }

  #startOver() {
    this.#stillSince = Number.POSITIVE_INFINITY;
    this.#pressBeganLive = false;
    this.#setLive(false);
  }

  /** @param {boolean} isLive */
  #setLive(isLive) {
    if (isLive === this.#isLive) return;
    this.#isLive = isLive;
    for (const button of this.node.children) button.ariaDisabled = String(!isLive);
  }
}

/** @param {Element} button */
function isInView(button) {
  const { x, y, width, height } = button.getBoundingClientRect();
  return button.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}

function lookAtAll() {
  for (const guard of guards) {
    if (guard.node.isConnected) guard.look();
    else guards.delete(guard);
  }
  if (guards.size) return;
  clearInterval(timer);
  timer = 0;
}

// Timers may not run in a hidden tab, and time spent there must not count.
document.addEventListener("visibilitychange", lookAtAll);
