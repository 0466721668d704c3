// Diffs, output and exact text, as blocks on the page.

import { button } from "../ui/controls.js";
import { el, fill, focusOn } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { Terminal } from "./terminal.js";
import { visible, visibleCommand } from "./visible.js";

/** @import { Row } from "./compare.js" */

const MAX_COLOURED_LINES = 5000;
const STEP_LINES = 2000;
const LINE_CHARACTERS = 300;
const MAX_ISOLATED_WORDS = 500;
const RIGHT_TO_LEFT_WORD =
  /([\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]+)/u;
/** @type {Record<string, string>} */
const STYLES = { "+": "added", "-": "removed", "@": "hunk" };

/** @typedef {{show?: typeof visible, onComment?: (row: Row) => void}} LineOptions */

/** @param {Row[]} rows @param {number} most How many are shown before the user asks for more.
 * @param {LineOptions} options */
export function diffListing(rows, most, options = {}) {
  const lines = el("div", "diff");
  const node = el("div", "listing", lines);
  const more = button(
    "",
    () => {
      show(STEP_LINES);
      if (!more.isConnected) focusOn(node);
    },
    { style: "more" },
  );
  const show = (/** @type {number} */ amount) => {
    const from = lines.childElementCount;
    lines.append(...rows.slice(from, from + amount).map((row) => diffLine(row, options)));
    const left = rows.length - lines.childElementCount;
    more.textContent = `Show ${count(Math.min(left, STEP_LINES), "more line")}`;
    if (left > STEP_LINES) more.append(` of ${left.toLocaleString()}`);
    if (!left) more.remove();
  };
  node.append(more);
  show(rows.length > most + 3 ? most : rows.length);
  return node;
}

/** @param {Row} row @param {LineOptions} options */
function diffLine(row, { show = visible, onComment }) {
  const { sign, text, number } = row;
  const tag = sign === "+" ? "ins" : sign === "-" ? "del" : "span";
  const line = el("div", STYLES[sign], el(tag, "", show(text.replace(/\r$/, "␍"))));
  line.dataset.number = String(number ?? "");
  if (onComment && sign !== "@") {
    const ariaLabel = `Comment on ${sign === "-" ? "removed " : ""}line ${number}`;
    const onclick = () => onComment(row);
    line.append(el("button", { className: "gutter", type: "button", ariaLabel, onclick }));
  }
  return line;
}

/** How many lines were added and removed. @param {Row[]} rows */
export function diffCounts(rows) {
  const [added, removed] = ["+", "-"].map((sign) => rows.filter((row) => row.sign === sign).length);
  const plus = added ? el("span", "good", `+${added}`) : null;
  return el("span", "counts", plus, removed ? el("span", "bad", `−${removed}`) : null);
}

/** The end of an output, which is where an error tends to be.
 * @param {string} text @param {number} most */
export function outputListing(text, most) {
  const lines = text.split("\n");
  const end = lines
    .slice(-most)
    .join("\n")
    .slice(-most * LINE_CHARACTERS);
  const node = el("div", "listing", new Terminal().write(end));
  const showAll = () => {
    fill(node, new Terminal().write(text));
    focusOn(node);
  };
  const label = `Show all ${lines.length > most ? count(lines.length, "line") : "of it"}`;
  if (end.length < text.length) node.prepend(button(label, showAll, { style: "more" }));
  return node;
}

/** Every character of a text, in colour from where a diff begins. @param {string} text */
export function exactListing(text) {
  const lines = visibleCommand(text).split("\n");
  const node = el("pre", "exact");
  let inDiff = false;
  for (const [at, line] of lines.slice(0, MAX_COLOURED_LINES).entries()) {
    const isHeader = line.startsWith("--- ") && Boolean(lines[at + 1]?.startsWith("+++ "));
    const isSecondHeader = line.startsWith("+++ ") && Boolean(lines[at - 1]?.startsWith("--- "));
    inDiff ||= isHeader;
    const style = isHeader || isSecondHeader ? "header" : inDiff ? STYLES[line[0] ?? ""] : "";
    node.append(el("span", style, leftToRight(`${line}\n`)));
  }
  const rest = lines.slice(MAX_COLOURED_LINES).join("\n");
  if (rest) node.append(el("span", "", leftToRight(rest)));
  return el("div", "listing", node);
}

/** A browser would swap two Hebrew or Arabic words, and mirror a `>` between them. Here each word
 * keeps its place, and can still be read unless there are very many. @param {string} text */
export function leftToRight(text) {
  const parts = text.split(RIGHT_TO_LEFT_WORD);
  if (parts.length === 1) return text;
  if (parts.length > 2 * MAX_ISOLATED_WORDS) return el("bdo", { dir: "ltr" }, text);
  return el("span", "", ...parts.map((part, at) => (at % 2 ? el("bdi", "", part) : part)));
}
