// A conversation's own branch: all that it has changed, with Keep, Publish and Drop.

import { onEvents } from "../server/events.js";
import { call } from "../server/requests.js";
import { conversationOf, may, state, titleOf, watchValue } from "../server/state.js";
import { refresh } from "../server/sync.js";
import { readPatch } from "../text/compare.js";
import { diffCounts } from "../text/listings.js";
import { visibleName } from "../text/visible.js";
import { button, dialog, Fold, handler, labelled } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { count, size } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { failure, note } from "../ui/notes.js";
import { href } from "../ui/places.js";
import { announce, messageOf } from "../ui/toast.js";
import { fileList, notesOf } from "./changed_files.js";
import { closeConversation } from "./manage.js";

const CHANGING = ["kept", "undo", "exec"];
const WHY_UNASKED =
  "You are not asked about its edits or commands: it has a branch and a sandbox of its own.";

/** It is hidden for a conversation that works in your folder.
 * @param {AbortSignal} signal @param {string} conversationId */
export function branchBar(signal, conversationId) {
  const fold = new Fold("grow");
  const actions = el("div", "row");
  const node = el("section", { className: "branch", ariaLabel: "Branch" }, fold.node, actions);
  /** @type {Json} */
  let diff = null;
  /** @type {unknown} */
  let trouble = null;
  let loads = 0;

  function facts() {
    const { branch, target, url, diskBytes, actsUnasked } = conversationOf(conversationId) ?? {};
    const isBusy = state.pending.some((each) => each.conversationId === conversationId);
    return { branch, target, url, bytes: diskBytes, actsUnasked, isBusy };
  }

  async function load() {
    if (!facts().branch || !state.overview.setup.workspace) return;
    const attempt = ++loads;
    const [found, error] = await call("workspace_diff", { conversationId }, { signal }).then(
      (result) => [result, null],
      (failed) => [null, failed],
    );
    if (attempt !== loads) return;
    [diff, trouble] = [found, error];
    draw();
  }

  function draw() {
    const { branch, target, url, bytes, actsUnasked, isBusy } = facts();
    node.hidden = !branch;
    if (!branch) return;
    const patch = readPatch(diff?.patch ?? "");
    const amount = diff && (diff.files.length ? count(diff.files.length, "file") : "no changes");
    const summary = [
      icon("branch"),
      el("span", "clip mono", branch),
      amount && el("span", "quiet amount", amount),
      diff?.files.length > 0 && diffCounts([...patch.values()].flat()),
    ];
    const where = { conversation: conversationId };
    const about = () =>
      el(
        "p",
        "row quiet",
        el(
          "span",
          "grow",
          `From ${target ?? "a commit"}`,
          bytes ? ` · ${size(bytes)} on disk` : "",
        ),
        may("workspace") && el("a", { href: href("files", "", where) }, "Files"),
        may("workspace") && el("a", { href: href("services", "", where) }, "Services"),
      );
    fold.show(summary, () => [
      about(),
      actsUnasked && el("p", "quiet", WHY_UNASKED),
      trouble ? failure(trouble, load) : null,
      ...notesOf(diff ?? {}),
      diff?.files.length > 0 && el("div", "changes", fileList(diff.files, patch)),
    ]);
    const keeping = button("Keep", () => keep(conversationId, diff), { icon: "check" });
    const publishing = button(url ? "Update" : "Publish", () => publish(conversationId, url), {
      icon: "upload",
    });
    keeping.disabled = publishing.disabled = isBusy;
    if (isBusy) keeping.title = publishing.title = "Its agent is still working.";
    fill(
      actions,
      url && /^https?:/.test(url) && pullRequestLink(url),
      may("workspace") && keeping,
      may("workspace") && publishing,
      may("run") && button("Drop", () => closeConversation(conversationId), { style: "bare" }),
    );
  }

  watchValue(signal, facts, draw);
  watchValue(signal, () => facts().branch, load);
  fold.node.addEventListener("toggle", () => fold.node.open && load());
  onEvents(signal, (events) => {
    const changes = (/** @type {LogEvent} */ { kind, data, conversationId: where }) =>
      (where ?? conversationId) === conversationId &&
      (kind === "end" || CHANGING.includes(data.code));
    if (events.some(changes)) load();
  });
  return node;
}

/** @param {string} url */
function pullRequestLink(url) {
  const properties = {
    className: "button bare",
    href: url,
    target: "_blank",
    rel: "noopener noreferrer",
  };
  const number = /\/(?:pulls?|merge_requests)\/(\d+)$/.exec(url)?.[1];
  const ariaLabel = number ? `Pull request #${number}` : "Open a pull request";
  return el(
    "a",
    { ...properties, ariaLabel },
    icon("open"),
    el("span", "roomy", number ? "Pull request" : "Open a pull request"),
    number && `#${number}`,
  );
}

/** @param {string} conversationId @param {Json} diff */
function keep(conversationId, diff) {
  const message = el("input", { value: titleOf(conversationId), maxLength: 1000 });
  const running = (diff?.files ?? []).flatMap((/** @type {Json} */ file) =>
    file.runs ? visibleName(file.path) : [],
  );
  ask(
    "Keep this work?",
    "Keep",
    [
      el(
        "p",
        "",
        "It is merged into the branch that you are on. If that would conflict, or touch a file that you have not committed, nothing changes.",
      ),
      running.length > 0 &&
        note("wait", `These can then run on your machine: ${running.join(", ")}`),
      labelled("Commit message", message, "For what the agent has not committed."),
    ],
    async () => {
      const { files, notes } = await call("conversation_keep", {
        conversationId,
        message: message.value,
      });
      return notes ?? `Kept ${count(files.length, "file")}.`;
    },
  );
}

/** @param {string} conversationId @param {string | undefined} url */
function publish(conversationId, url) {
  const title = el("input", { value: url ? "" : titleOf(conversationId), maxLength: 200 });
  const body = el("textarea", { rows: 4, maxLength: 30_000 });
  const hint = url ? "Leave it empty to keep what is there." : undefined;
  ask(
    url ? "Update the pull request?" : "Publish this work?",
    url ? "Update" : "Publish",
    [
      el(
        "p",
        "",
        url
          ? "Its new work is committed and pushed."
          : "Its branch is pushed, and becomes a draft pull request.",
      ),
      labelled("Title", title, hint),
      labelled("Description", body, hint),
    ],
    async () => {
      const given = { conversationId, title: title.value || null, body: body.value || null };
      const { branch, notes } = await call("conversation_publish", given, { onProgress() {} });
      return notes ?? `Pushed ${branch}.`;
    },
  );
}

/**
 * A dialog that stays, with what was typed, until `action` has succeeded.
 * @param {string} title @param {string} verb @param {Child[]} content
 * @param {() => Promise<string | string[]>} action It gives its news, or notes that must be read.
 */
function ask(title, verb, content, action) {
  const outcome = el("div", { role: "alert" });
  const submit = el("button", "primary", verb);
  const buttons = el(
    "div",
    "row end",
    button("Cancel", () => node.close()),
    submit,
  );
  const form = el("form", "stack", ...content, outcome, buttons);
  form.onsubmit = handler(async () => {
    submit.ariaBusy = "true";
    fill(outcome);
    try {
      const told = await action();
      await refresh();
      node.close();
      if (typeof told === "string") announce(told);
      else dialog("Done", ...notesOf({ notes: told }));
    } catch (error) {
      fill(outcome, note("bad", messageOf(error)));
    }
    submit.ariaBusy = null;
  });
  const node = dialog(title, form);
}
