// The one line that reports how an action went. It floats, so that nothing moves for it.

import { el, fill } from "./dom.js";
import { icon } from "./icons.js";

const NEWS_MS = 4000;
const box = /** @type {HTMLElement} */ (document.getElementById("toast"));
let timer = 0;

export function clearToast() {
  clearTimeout(timer);
  fill(box);
}

/** Showing the popover anew puts it above any open dialog. @param {HTMLElement} toast */
function show(toast) {
  clearToast();
  box.togglePopover(false);
  box.showPopover();
  fill(box, toast);
}

/** @param {string} text */
export function announce(text) {
  show(el("div", "toast", icon("check"), el("span", "", text)));
  timer = setTimeout(clearToast, NEWS_MS);
}

/** A failure stays until it is dismissed, or the next action begins. @param {unknown} error */
export function report(error) {
  const close = { className: "bare square", ariaLabel: "Dismiss", onclick: clearToast };
  const text = el("span", "", messageOf(error));
  show(el("div", "toast bad", icon("warning"), text, el("button", close, icon("close"))));
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
