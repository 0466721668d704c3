// The diff of one task, and the button that takes it back.

import { reloadPreviews } from "../preview/pane.js";
import { call, mayPass } from "../server/requests.js";
import { may } from "../server/state.js";
import { readPatch } from "../text/compare.js";
import { diffCounts, diffListing } from "../text/listings.js";
import { visibleName } from "../text/visible.js";
import { button, Fold } from "../ui/controls.js";
import { el, fill, focusOn } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { badge, note } from "../ui/notes.js";
import { messageOf } from "../ui/toast.js";

const FIRST_FILES = 8;
const DIFF_LINES = 200;

/** @param {AbortSignal} signal @param {string} interactionId */
export async function changedFiles(signal, interactionId) {
  const diff = await call("workspace_diff", { interactionId }, { signal });
  const patch = readPatch(diff.patch);
  const heading = el("span", "grow");
  const remarks = el("div", { className: "remarks", role: "status" });
  const undo = button("", takeBack, { icon: "undo" });
  const header = el("header", "", heading, may("workspace") && undo);
  const node = el("div", "changes", header, remarks, fileList(diff.files, patch));
  /** The undo by which the task is taken back now. @type {string | undefined} */
  let undoId = diff.undoId;

  function show(/** @type {Child[]} */ ...notes) {
    const amount = el("strong", "", `${count(diff.files.length, "file")} changed`);
    fill(
      heading,
      amount,
      undoId ? badge("undone", "plain") : diffCounts([...patch.values()].flat()),
    );
    fill(remarks, ...notes);
    undo.lastElementChild?.replaceChildren(undoId ? "Redo" : "Undo");
    node.classList.toggle("undone", Boolean(undoId));
  }

  async function takeBack() {
    try {
      const result = await call("workspace_undo", undoId ? { undoId } : { interactionId });
      undoId = undoId ? undefined : result.undoId;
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
      // Somebody else may have undone it meanwhile.
      ({ undoId } = await call("workspace_diff", { interactionId }).catch(() => ({ undoId })));
      show(note("bad", messageOf(error)));
    }
  }

  show(...notesOf(diff));
  return node;
}

/** @param {{notes?: string[]}} result */
function notesOf({ notes = [] }) {
  return notes.map((text) => note("plain", text));
}

/** @param {{path: string, status: string}[]} files @param {ReturnType<typeof readPatch>} patch */
function fileList(files, patch) {
  const entry = (/** @type {typeof files[0]} */ { path, status }) => {
    const rows = patch.get(path) ?? [];
    const name = el("span", "clip mono", visibleName(path));
    const mark = status !== "modified" && el("span", "quiet", status);
    return new Fold("file").show([icon("file"), name, mark, diffCounts(rows)], () => [
      rows.length ? diffListing(rows, DIFF_LINES) : el("p", "quiet", "There are no lines to show."),
    ]);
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
