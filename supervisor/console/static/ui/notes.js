// How the console says that something is empty, loading, in some state, or has failed.

import { mayPass } from "../server/requests.js";
import { state } from "../server/state.js";
import { Terminal } from "../text/terminal.js";
import { button } from "./controls.js";
import { el } from "./dom.js";
import { icon } from "./icons.js";
import { messageOf } from "./toast.js";

const RETRY_MS = 2000;
const GOOD =
  /^(ready|running|completed|ok|found|approved|allowed|answered|accepted|available|reachable|added)$/;
const WAITING =
  /^(loading|starting|restarting|draining|pending|sent|approval_required|changed|modified|open|not set up)$/;
const NEUTRAL = /^(unloaded|cancelled|stopped|nothing|closed|expired)$/;

/** @param {string} word */
export function toneOf(word) {
  if (GOOD.test(word)) return "good";
  if (WAITING.test(word)) return "wait";
  return NEUTRAL.test(word) ? "plain" : "bad";
}

/** @param {string} word */
export function badge(word, tone = toneOf(word)) {
  return el("span", `badge ${tone}`, word);
}

/** A message in which backticks mark code, as the supervisor's own do. @param {string} text */
export function sentence(text) {
  const parts = text.split(/`([^`\n]+)`/);
  return el("span", "sentence", ...parts.map((part, at) => (at % 2 ? el("code", "", part) : part)));
}

/** @param {"plain" | "wait" | "bad"} tone @param {string} text @param {...Child} actions */
export function note(tone, text, ...actions) {
  const words = text.includes("\x1b") ? new Terminal("sentence").write(text) : sentence(text);
  return el("div", `note ${tone}`, tone !== "plain" && icon("warning"), words, ...actions);
}

/** A failure that was the supervisor's absence is tried again when it is back, and so never
 * outlasts its cause. @param {unknown} error @param {() => unknown} retry */
export function failure(error, retry) {
  const node = note("bad", messageOf(error), button("Try again", retry));
  const retryIfBack = () => {
    if (!node.isConnected) return;
    if (state.reachable && !document.hidden) retry();
    else setTimeout(retryIfBack, RETRY_MS);
  };
  if (mayPass(error)) setTimeout(retryIfBack, RETRY_MS);
  return node;
}

export function loading(text = "Loading…") {
  return el("div", "loading", el("span", "spinner"), text);
}

/** @param {import("./icons.js").IconName} name @param {string} title
 * @param {string} advice What to do next. @param {...Child} actions */
export function empty(name, title, advice, ...actions) {
  const words = [el("h2", "", title), el("p", "", sentence(advice))];
  return el("div", "empty", icon(name), ...words, ...actions);
}
