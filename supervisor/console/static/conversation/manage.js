// Renaming and closing a conversation.

import { call } from "../server/requests.js";
import { folderOf, titleOf } from "../server/state.js";
import { refresh } from "../server/sync.js";
import { button, confirmed, dialog, handler, labelled } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { goTo, href } from "../ui/places.js";
import { announce } from "../ui/toast.js";
import { notesOf } from "./changed_files.js";

/** @param {string} conversationId */
export function manageConversation(conversationId) {
  const title = el("input", { value: titleOf(conversationId), maxLength: 200, required: true });
  const close = button(
    "Close the conversation",
    () => {
      node.close();
      return closeConversation(conversationId);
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

/** @param {string} conversationId */
export async function closeConversation(conversationId) {
  const agreed = await (folderOf(conversationId)
    ? confirmed(
        "Drop this conversation?",
        "Its tasks and services are stopped, and its folder is freed. Work that you have not kept stays as a branch in your repository.",
        "Drop it",
      )
    : confirmed(
        "Close this conversation?",
        "Its open tasks are stopped, and it takes no more prompts. Its history stays at this address.",
        "Close it",
      ));
  if (!agreed) return;
  const { branch, notes } = await call("conversation_close", { conversationId });
  await refresh();
  await goTo(href("c", "main"));
  if (notes) dialog("Its folder stays", ...notesOf({ notes }));
  else if (branch) announce(`Its work is on the branch ${branch}.`);
}
