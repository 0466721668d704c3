// A tool whose definition has changed since it was pinned, and which is held until it is accepted.

import { call } from "../server/requests.js";
import { may } from "../server/state.js";
import { refreshChanges } from "../server/sync.js";
import { compare } from "../text/compare.js";
import { diffListing } from "../text/listings.js";
import { visibleCommand, visibleExactly } from "../text/visible.js";
import { el } from "../ui/dom.js";
import { icon } from "../ui/icons.js";
import { note } from "../ui/notes.js";
import { Guard } from "./arming.js";
import { passFocusOn } from "./card.js";

/** @param {Json} change One entry of `gateway_diff`. */
export function changeCard({ id, change, flag, fingerprint, old, new: now }) {
  const [before = "", after = ""] = [old, now].map((t) => (t ? JSON.stringify(t, null, 2) : ""));
  const card = el(
    "section",
    { className: "question", ariaLabel: `Changed tool: ${id}` },
    el("header", "", icon("tool"), `A tool was ${change}`),
    el("h3", "", visibleCommand(id)),
    flag && note("bad", `Careful: ${flag}`),
    diffListing(compare(before, after), Number.POSITIVE_INFINITY, { show: visibleExactly }),
  );
  if (may("answer")) {
    const guard = new Guard();
    guard.add("Accept", "primary", () => {
      passFocusOn(card);
      return call("gateway_accept", { id, fingerprint }).finally(refreshChanges);
    });
    card.append(guard.node);
  }
  if (now) card.append(el("small", "", "The agent cannot use it until it is accepted."));
  return card;
}
