// Renaming and closing a conversation.

import { call } from "../server/requests.js";
import { titleOf } from "../server/state.js";
import { refresh } from "../server/sync.js";
import { button, confirmed, dialog, handler, labelled } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { href } from "../ui/places.js";

/** @param {string} conversationId */
export function manageConversation(conversationId) {
  const title = el("input", { value: titleOf(conversationId), maxLength: 200, required: true });
  const close = button(
    "Close the conversation",
    async () => {
      node.close();
      const text =
        "Its open tasks are stopped, and it takes no more prompts. Its history stays at this address.";
      if (!(await confirmed("Close this conversation?", text, "Close it"))) return;
      await call("conversation_close", { conversationId });
      await refresh();
      location.hash = href("c", "main");
    },
    { style: "danger" },
  );
  const actions = el(
    "div",
    "row end",
    conversationId !== "main" && close,
    el("button", "primary", "Rename"),
  );
  const form = el("form", "stack", labelled("Title", title), actions);
  form.onsubmit = handler(async () => {
    node.close();
    await call("conversation_set", { conversationId, title: title.value });
    await refresh();
  });
  const node = dialog("Conversation", form);
}
