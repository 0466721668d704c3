// The line under a task that has not ended, and stopping it.

import { call } from "../server/requests.js";
import { may, state } from "../server/state.js";
import { poll, refresh } from "../server/sync.js";
import { button } from "../ui/controls.js";
import { el, setText } from "../ui/dom.js";

const PHASES = { queued: "Queued", running: "Working…", waiting: "Waiting for your answer" };

/** @param {string} interactionId */
export async function stop(interactionId) {
  await call("interaction_cancel", { interactionId });
  await Promise.all([refresh(), poll()]);
}

/** Returns a function that brings the line up to date, and returns it. @param {string | null} id */
export function progressLine(id) {
  const words = el("span");
  const cancel = button("Cancel", () => stop(String(id)), { style: "bare small" });
  const node = el("div", "progress", el("span", "pulse"), words, may("run") && cancel);
  return () => {
    const task = state.pending.find((each) => each.interactionId === id);
    const phase = task?.phase ?? "running";
    // For a task that is alone, Stop does the same, and does not move while output arrives.
    cancel.hidden = !state.pending.some(
      (each) => each !== task && each.conversationId === task?.conversationId,
    );
    node.dataset.phase = state.reachable ? phase : "queued";
    setText(words, state.reachable ? PHASES[phase] : "Out of touch. It may still be running.");
    return node;
  };
}
