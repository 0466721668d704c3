// Comments on the lines of a diff. They gather in the draft, and go with the next prompt.

import { exactListing } from "../text/listings.js";
import { visibleName } from "../text/visible.js";
import { button, dialog, sendsOnEnter } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { currentPlace } from "../ui/places.js";
import { draftOf } from "./draft.js";

const QUOTE_CHARACTERS = 2000;

/** A removed line has no number in the file. @param {string} path
 * @param {import("../text/compare.js").Row} row */
export function commentOn(path, { sign, text, number }) {
  const quote = `${sign}${text}`.slice(0, QUOTE_CHARACTERS);
  editComment({ path, line: sign === "-" ? undefined : number, quote, text: "" });
}

/** What is typed is kept however the dialog closes, unless it is by Discard.
 * @param {LineComment} comment */
export function editComment(comment) {
  const draft = draftOf(currentPlace().rest);
  const box = el("textarea", { rows: 3, ariaLabel: "Comment", value: comment.text });
  const discard = () => {
    box.value = "";
    node.close();
  };
  const form = el(
    "form",
    { className: "stack", method: "dialog" },
    exactListing(comment.quote),
    box,
    el("small", "", "It goes with your next prompt."),
    el("div", "row end", button("Discard", discard), el("button", "primary", "Add the comment")),
  );
  sendsOnEnter(box, () => form.requestSubmit());
  const node = dialog(placeOfComment(comment), form);
  node.addEventListener("close", () => {
    const others = draft.said.comments.filter((each) => each !== comment);
    const text = box.value.trim();
    draft.change({ comments: text ? [...others, { ...comment, text }] : others });
  });
}

/** @param {LineComment} comment */
export function placeOfComment({ path, line }) {
  return `${visibleName(path.split("/").at(-1))}${line ? `:${line}` : ""}`;
}
