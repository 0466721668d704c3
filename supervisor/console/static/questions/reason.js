// Saying no to a question, and why.

import { draftOf } from "../prompts/draft.js";
import { state, watch } from "../server/state.js";
import { keyOf } from "../server/storage.js";
import { button, handler, sendsOnEnter } from "../ui/controls.js";
import { el } from "../ui/dom.js";

/** What is typed and not sent, by the question's id. @type {Map<string, {text: string, box: string}>} */
const typed = new Map();

/** Takes up what was typed before a reload. If a question ends in another way, the words move to
 * its conversation's prompt box. */
export function startReasons() {
  for (const [id, words] of JSON.parse(sessionStorage.getItem(keyOf("reasons")) ?? "[]"))
    typed.set(id, words);
  watch(null, () => {
    for (const [id, { text, box }] of typed) {
      if (state.questions.some((question) => question.id === id)) continue;
      note(id, null);
      if (text.trim()) draftOf(box).add({ input: text });
    }
  });
}

/** @param {string} id @param {{text: string, box: string} | null} words */
function note(id, words) {
  if (words) typed.set(id, words);
  else typed.delete(id);
  sessionStorage.setItem(keyOf("reasons"), JSON.stringify([...typed]));
}

/** `send` gives nothing if nothing is typed.
 * @param {Question} question @param {(reason: string) => Promise<unknown>} deny */
export function reasonBox({ id, conversationId }, deny) {
  if (!conversationId || state.overview.agent.kind !== "acp") return null;
  const box = el("textarea", {
    rows: 2,
    maxLength: 20_000,
    ariaLabel: "Your reason",
    placeholder: "Why not, or what it should do instead",
    value: typed.get(id)?.text ?? "",
  });
  const remember = () => note(id, { text: box.value, box: conversationId });
  function send() {
    if (!box.value.trim()) return null;
    note(id, null);
    return deny(box.value).catch((error) => {
      remember();
      throw error;
    });
  }
  const form = el(
    "form",
    { className: "row bottom reason", hidden: !box.value },
    box,
    el("button", "", "Say no"),
  );
  const reveal = () => {
    [form.hidden, opener.hidden] = [false, true];
    box.focus();
  };
  const opener = button("Say no, and why…", reveal, { style: "bare small" });
  opener.hidden = !form.hidden;
  box.oninput = remember;
  form.onsubmit = handler(() => send() ?? box.focus());
  sendsOnEnter(box, () => form.requestSubmit());
  return { node: el("div", "", opener, form), send };
}
