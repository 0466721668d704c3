// The bar above each view, and the drawer that holds the sidebar on a narrow screen.

import { state, watchValue } from "../server/state.js";
import { iconButton } from "../ui/controls.js";
import { el, setText } from "../ui/dom.js";
import { icon } from "../ui/icons.js";
import { href } from "../ui/places.js";

export function waitingCount() {
  return state.questions.length + state.changes.length;
}

/** @param {AbortSignal} signal @param {Child} title @param {...Child} actions */
export function topbar(signal, title, ...actions) {
  const menu = iconButton("menu", "Menu", () => setDrawer(true));
  menu.classList.add("narrow", "menu");
  const number = el("span", "count");
  const inbox = el(
    "a",
    { className: "button bare square narrow", href: href("inbox") },
    icon("inbox"),
    number,
  );
  watchValue(signal, waitingCount, (count) => {
    setText(number, count ? String(count) : "");
    inbox.ariaLabel = count ? `Inbox, ${count} waiting` : "Inbox";
  });
  return el("header", "bar", menu, el("h1", "clip grow", title), ...actions, inbox);
}

/** @param {boolean} isOpen */
export function setDrawer(isOpen) {
  const main = document.querySelector("main");
  if (!main || main.inert === isOpen) return;
  document.body.classList.toggle("drawer-open", isOpen);
  main.inert = isOpen;
  /** @type {HTMLElement | null} */ (
    document.querySelector(isOpen ? ".sidebar a" : ".menu")
  )?.focus();
}
