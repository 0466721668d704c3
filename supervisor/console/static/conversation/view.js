// The main view: one conversation, with its transcript and the box for the next prompt.

import { previewToggle } from "../preview/beside.js";
import { composer } from "../prompts/composer.js";
import { draftOf } from "../prompts/draft.js";
import { onLetter } from "../prompts/outbox.js";
import { call } from "../server/requests.js";
import { conversationOf, may, state, titleOf, update, watchValue } from "../server/state.js";
import { refresh, refreshClosed } from "../server/sync.js";
import { topbar } from "../shell/topbar.js";
import { iconButton, labelled, select } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { empty, note } from "../ui/notes.js";
import { href } from "../ui/places.js";
import { branchBar } from "./branch.js";
import { choices } from "./choices.js";
import { figuresButton } from "./figures.js";
import { manageConversation } from "./manage.js";
import { transcriptOf } from "./reader.js";
import { Scroller } from "./scroller.js";

const TITLE_CHARACTERS = 60;
/** @type {Record<string, string>} */
const AGENTS = { claude: "Claude Code", codex: "Codex", gemini: "Gemini CLI", demo: "Demo" };

/** @type {View} */
export function conversationView(signal, { rest: conversationId, query }) {
  const title = el("span");
  const manage = iconButton("more", "Rename or close", () => manageConversation(conversationId));
  const transcript = transcriptOf(signal, conversationId, query);
  const box = composer(signal, {
    name: conversationId,
    pending: () => state.pending.filter((each) => each.conversationId === conversationId),
    sources: () => ({ commands: conversationId, files: conversationId }),
    tools: [
      choices(
        signal,
        () => conversationOf(conversationId),
        async (choice) => {
          await call("conversation_set", { conversationId, ...choice });
          await refresh();
        },
      ),
      figuresButton(signal, conversationId),
    ],
  });
  onLetter(signal, "sent", (letter) => letter.box === conversationId && transcript.follow());
  const start = el("a", { href: href("new") }, "Start a new one");
  const closed = el("div", "dock", note("plain", "This conversation is not open.", start));
  watchValue(
    signal,
    () => titleOf(conversationId),
    (text) => fill(title, text),
  );
  watchValue(
    signal,
    () => Boolean(conversationOf(conversationId)),
    (isOpen) => {
      box.classList.toggle("closed", !isOpen);
      if (!isOpen) refreshClosed();
      closed.hidden = isOpen;
      manage.hidden = !isOpen || !may("run");
    },
  );
  return el(
    "div",
    "view",
    topbar(signal, title, manage, previewToggle(signal)),
    branchBar(signal, conversationId),
    transcript.node,
    box,
    closed,
  );
}

/** A conversation is opened by its first prompt, which also gives it a title. @type {View} */
export function newConversationView(signal) {
  const { preset, presets, repository } = state.overview.setup;
  /** @type {{mode?: string, model?: string}} */
  let chosen = {};
  const agent = select(
    presets.map((name) => [name, AGENTS[name] ?? name]),
    preset ?? "",
  );
  agent.onchange = () => {
    chosen = {};
    update({});
  };
  const checkout = el("input", { type: "checkbox", checked: repository && Boolean(preset) });
  const offer = () => ({
    ...state.conversations.find((each) => each.modes && (!preset || each.agent === agent.value)),
    mode: null,
    model: null,
    ...chosen,
  });
  const box = composer(signal, {
    name: "new",
    pending: () => [],
    opening({ input, files }) {
      const words = input.trim().replace(/\s+/g, " ") || (files[0]?.name ?? "");
      const title = [...words].slice(0, TITLE_CHARACTERS).join("");
      return {
        title,
        agent: agent.value || null,
        checkout: repository && checkout.checked,
        ...chosen,
      };
    },
    sources: () => ({ commands: offer().conversationId ?? "main", files: "main" }),
    tools: [choices(signal, offer, async (choice) => Object.assign(chosen, choice))],
  });
  onLetter(signal, "opened", async ({ box: conversationId }) => {
    await refresh();
    if (signal.aborted) return;
    const rest = draftOf("new"); // It may have been typed in meanwhile.
    await rest.handOver(async (said) => draftOf(conversationId).add(said));
    location.replace(href("c", conversationId));
  });
  const own = el(
    "label",
    "check",
    checkout,
    el(
      "span",
      "lines",
      "On a branch of its own",
      el("small", "", "Your folder stays as it is until you keep its work."),
    ),
  );
  const options = el(
    "div",
    "stack options",
    presets.length > 1 && labelled("Agent", agent),
    repository && own,
  );
  const advice = "It runs beside the others, with a memory of its own. Type its first task below.";
  const column = el("div", "column", empty("plus", "A new conversation", advice, options));
  return el(
    "div",
    "view",
    topbar(signal, "New conversation", previewToggle(signal)),
    new Scroller(signal, column).node,
    box,
  );
}
