// Buttons, folds and dialogs.

import { el, fill } from "./dom.js";
import { icon } from "./icons.js";
import { announce, clearToast, report } from "./toast.js";

/** @import { IconName } from "./icons.js" */

/**
 * An event handler that runs once at a time, reports a failure, and takes a double click as one.
 * @param {() => unknown} action
 */
export function handler(action) {
  let busy = false;
  return async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (busy || (event instanceof MouseEvent && event.detail > 1)) return;
    const control = /** @type {HTMLElement} */ (event.currentTarget);
    busy = true;
    control.ariaBusy = "true";
    clearToast();
    try {
      await action();
    } catch (error) {
      report(error);
    }
    busy = false;
    control.ariaBusy = null;
  };
}

/** @param {string} label @param {() => unknown} action
 * @param {{style?: string, icon?: IconName}} look */
export function button(label, action, look = {}) {
  const node = el("button", look.style, look.icon && icon(look.icon), el("span", "", label));
  node.type = "button";
  node.onclick = handler(action);
  return node;
}

/** @param {IconName} name @param {string} label @param {() => unknown} action */
export function iconButton(name, label, action) {
  const properties = { className: "bare square", ariaLabel: label, title: label };
  return el("button", { ...properties, type: "button", onclick: handler(action) }, icon(name));
}

/** @param {() => string} text */
export function copyButton(text) {
  return iconButton("copy", "Copy", async () => {
    if (!navigator.clipboard) throw new Error("Copying needs HTTPS. Select the text instead.");
    await navigator.clipboard.writeText(text());
    announce("Copied.");
  });
}

/** A value that is shown once, to be copied. @param {string} label @param {string} value */
export function copyField(label, value) {
  const field = el("input", { className: "mono", value, readOnly: true, ariaLabel: label });
  field.onfocus = () => field.select();
  return el(
    "div",
    "row",
    field,
    copyButton(() => value),
  );
}

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export function labelled(label, control, hint) {
  return el("label", "field", el("span", "", label), control, hint && el("small", "", hint));
}

/** @param {[value: string, label: string][]} options @param {string} [chosen] */
export function select(options, chosen) {
  const nodes = options.map(
    ([value, label]) => new Option(label, value, value === chosen, value === chosen),
  );
  return el("select", "", ...nodes);
}

export const hasKeyboard = matchMedia("(pointer: fine)");

/** A phone has no Shift for a new line, so there Enter makes one.
 * @param {HTMLTextAreaElement} box @param {() => void} send */
export function sendsOnEnter(box, send) {
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    if (event.defaultPrevented || !(hasKeyboard.matches || event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    send();
  });
}

/** A line that opens to more. Its body is drawn only while it is open. */
export class Fold {
  #summary = el("summary");
  #body = el("div", "fold-body");
  /** @type {() => Child[]} */
  #draw = () => [];
  #isDrawn = false;
  #userChose = false;

  /** @param {string} style */
  constructor(style) {
    this.node = el("details", `fold ${style}`, this.#summary, this.#body);
    this.node.ontoggle = () => this.#drawBody();
    this.#summary.onclick = () => {
      this.#userChose = true;
    };
  }

  /** @param {Child[]} summary @param {() => Child[]} body
   * @param {boolean} open It counts until the user has opened or closed the fold. */
  show(summary, body, open = false) {
    fill(this.#summary, ...summary, icon("chevron"));
    this.#draw = body;
    this.#isDrawn = false;
    if (!this.#userChose) this.node.open = open;
    this.#drawBody();
    return this.node;
  }

  #drawBody() {
    if (!this.node.open || this.#isDrawn) return;
    this.#isDrawn = true;
    fill(this.#body, ...this.#draw());
  }
}

/** Shows a modal dialog, which Escape closes. @param {string} title @param {...Child} content */
export function dialog(title, ...content) {
  const close = iconButton("close", "Close", () => node.close());
  const body = el("div", "stack", ...content);
  const node = el("dialog", { ariaLabel: title }, el("h2", "", title), body, close);
  node.onclose = () => node.remove();
  document.body.append(node);
  node.showModal();
  return node;
}

/** Resolves to whether the user agreed.
 * @param {string} title @param {string} text @param {string} verb @param {Child} [more]
 * @returns {Promise<boolean>} */
export function confirmed(title, text, verb, more) {
  const cancel = button("Cancel", () => node.close());
  const agree = button(verb, () => node.close("yes"), { style: "danger" });
  const node = dialog(title, el("p", "", text), more, el("div", "row end", cancel, agree));
  return new Promise((resolve) => {
    node.addEventListener("close", () => resolve(node.returnValue === "yes"));
  });
}
