// The diff of one task, and the button that takes it back.

import { reloadPreviews } from "../preview/pane.js";
import { commentOn } from "../prompts/comments.js";
import { onEvents } from "../server/events.js";
import { call, mayPass } from "../server/requests.js";
import { conversationOf, may } from "../server/state.js";
import { readPatch } from "../text/compare.js";
import { diffCounts, diffListing } from "../text/listings.js";
import { visibleName } from "../text/visible.js";
import { button, dialog, Fold } from "../ui/controls.js";
import { el, fill, focusOn } from "../ui/dom.js";
import { count, pathName } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { badge, note } from "../ui/notes.js";
import { currentPlace } from "../ui/places.js";
import { messageOf } from "../ui/toast.js";

const FIRST_FILES = 8;
const DIFF_LINES = 200;
const MAX_CHOICES = 500;
/** @type {Record<string, string>} */
const EFFECTS = { added: "delete", deleted: "restore", modified: "revert" };

/** @typedef {{path: string, status: string, unsure?: boolean, shared?: boolean,
 *   undone?: boolean, runs?: boolean}} ChangedFile */

/** Null if nothing at all has changed. @param {AbortSignal} signal @param {string} interactionId */
export async function changedFiles(signal, interactionId) {
  const diff = await call("workspace_diff", { interactionId }, { signal });
  if (!(diff.files.length || diff.others.length || diff.notes)) return null;
  const patch = readPatch(diff.patch);
  const heading = el("span", "grow");
  const remarks = el("div", { className: "remarks", role: "status" });
  const undo = button("", takeBack, { icon: "undo" });
  const header = el("header", "", heading, may("workspace") && diff.files.length > 0 && undo);
  const list = el("div");
  const node = el("div", "changes", header, remarks, list, others(diff));
  /** @type {ChangedFile[]} */
  const changed = diff.files;
  /** The undo by which the task is taken back now. @type {string | undefined} */
  let undoId = diff.undoId;

  function show(/** @type {Child[]} */ ...notes) {
    const files = diff.files.length ? count(diff.files.length, "file") : "No recorded file";
    const amount = el("strong", "", `${files} changed`);
    fill(
      heading,
      amount,
      undoId
        ? badge(changed.every((file) => file.undone) ? "undone" : "partly undone", "plain")
        : diffCounts([...patch.values()].flat()),
    );
    fill(remarks, ...notes);
    undo.lastElementChild?.replaceChildren(undoId ? "Redo" : "Undo");
    fill(list, fileList(changed, patch));
  }

  async function takeBack() {
    const except = undoId ? [] : await chooseWhatStays(diff.files);
    if (!except) return;
    try {
      const result = await call("workspace_undo", undoId ? { undoId } : { interactionId, except });
      undoId = undoId ? undefined : result.undoId;
      const undone = new Set(undoId && result.files.map((/** @type {Json} */ file) => file.path));
      for (const file of changed) file.undone = undone.has(file.path);
      const outside = result.notUndone?.map(
        (/** @type {Json} */ each) => each.capability ?? each.host ?? "more",
      );
      show(
        ...notesOf(result),
        outside && note("wait", `Only files were undone, and not: ${outside.join(", ")}.`),
      );
      reloadPreviews();
    } catch (error) {
      if (mayPass(error)) throw error;
      await catchUp();
      show(note("bad", messageOf(error)));
    }
  }

  /** Somebody else may have undone it. Resolves to whether that is news here. */
  async function catchUp() {
    const now = await call("workspace_diff", { interactionId }, { signal }).catch(() => null);
    if (!now || now.undoId === undoId) return false;
    undoId = now.undoId;
    changed.splice(0, changed.length, ...now.files);
    return true;
  }

  onEvents(signal, async (events) => {
    const isOurs = events.some(
      ({ data }) => data.undone && [interactionId, undoId].includes(data.undone),
    );
    if (isOurs && !undo.ariaBusy && (await catchUp())) show();
  });

  show(...notesOf(diff));
  return node;
}

/** Resolves to the paths to leave as they are, or to null if the user thinks better of it.
 * @param {ChangedFile[]} files @returns {Promise<string[] | null>} */
function chooseWhatStays(files) {
  const isDoubtful = (/** @type {ChangedFile} */ file) => Boolean(file.unsure || file.shared);
  const listed = [...files.filter(isDoubtful), ...files.filter((file) => !isDoubtful(file))];
  const rows = listed.slice(0, MAX_CHOICES).map((file) => {
    const box = el("input", { type: "checkbox", checked: !file.shared });
    const name = el("span", "grow mono", visibleName(file.path));
    const effect = el("span", "quiet", EFFECTS[file.status]);
    const mark = isDoubtful(file) && badge(file.shared ? "shared" : "by a command", "wait");
    return { file, box, node: el("label", "check", box, name, mark, effect) };
  });
  const all = el("input", { type: "checkbox", checked: true });
  all.onchange = () => {
    for (const { box } of rows) box.checked = all.checked;
  };
  const cancel = button("Cancel", () => node.close());
  const agree = button("Undo", () => node.close("yes"), { style: "danger" });
  const node = dialog(
    "Undo this task?",
    files.some(isDoubtful) &&
      el("p", "", "A marked file changed while a command ran. If you saved it then, untick it."),
    rows.length > FIRST_FILES && el("label", "check", all, "All"),
    el("div", "undo-list", ...rows.map((row) => row.node)),
    files.length > rows.length && el("p", "quiet", `And ${files.length - rows.length} more.`),
    el("div", "row end", cancel, agree),
  );
  return new Promise((resolve) => {
    node.addEventListener("close", () => {
      const unticked = rows.filter(({ box }) => !box.checked).map(({ file }) => file.path);
      resolve(node.returnValue === "yes" ? unticked : null);
    });
  });
}

/** @param {{others: ChangedFile[]}} diff */
function others({ others }) {
  if (!others.length) return null;
  const title = `${count(others.length, "other file")} changed meanwhile`;
  return new Fold("file").show([el("span", "clip quiet", title)], () => [
    el("p", "quiet", "No tool call of this task's changed them, and its undo leaves them."),
    ...others
      .slice(0, MAX_CHOICES)
      .map(({ path, status }) => el("p", "quiet", `${visibleName(path)}, ${status}`)),
  ]);
}

/** @param {{notes?: string[]}} result */
export function notesOf({ notes = [] }) {
  return notes.map((text) => note("plain", text));
}

/** @param {ChangedFile[]} files @param {ReturnType<typeof readPatch>} patch */
export function fileList(files, patch) {
  const entry = (/** @type {typeof files[0]} */ { path, status, undone, runs }) => {
    const rows = patch.get(path) ?? [];
    const name = pathName(visibleName(path));
    const takesComments = may("run") && conversationOf(currentPlace().rest);
    const onComment = takesComments ? commentOn.bind(null, path) : undefined;
    const mark = status !== "modified" && el("span", "quiet", status);
    return new Fold(undone ? "file undone" : "file").show(
      [icon("file"), name, runs && badge("can run", "wait"), mark, diffCounts(rows)],
      () => [
        rows.length
          ? diffListing(rows, DIFF_LINES, { onComment })
          : el("p", "quiet", "There are no lines to show."),
      ],
    );
  };
  const node = el("div", "", ...files.slice(0, FIRST_FILES).map(entry));
  const showAll = () => {
    more.remove();
    for (const file of files.slice(FIRST_FILES)) node.append(entry(file));
    focusOn(node);
  };
  const more = button(`Show all ${count(files.length, "file")}`, showAll, { style: "more" });
  if (files.length > FIRST_FILES) node.append(more);
  return node;
}
