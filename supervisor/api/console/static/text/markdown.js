// The blocks of Markdown that models write: paragraphs, headings, code, quotes, lists and tables.

import { copyButton } from "../ui/controls.js";
import { el, keyed } from "../ui/dom.js";
import { highlighted } from "./highlight.js";
import { inline } from "./inline.js";
import { withoutEscapes } from "./terminal.js";
import { visibleCode } from "./visible.js";

const MOST_DEPTH = 8;
const MOST_COLUMNS = 50;
const FENCE = /^( {0,3})(`{3,}(?=[^`]*$)|~{3,}) ?([\w+#-]*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: ?\1){2,80} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})(?:[-*+]|(\d{1,9})[.)]) {1,4}/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ |:-]+$/;
const HEADINGS = /** @type {const} */ (["h2", "h3", "h4", "h5", "h6", "h6"]);

/** @typedef {{kind: keyof typeof DRAW, lines: string[]}} Block */

/** Returns a function that shows a growing text in `parent`. Finished blocks are left alone.
 * @param {HTMLElement} parent */
export function markdownIn(parent) {
  const show = keyed(parent, (/** @type {Block} */ block) => DRAW[block.kind](block.lines, 0));
  parent.classList.add("markdown");
  return (/** @type {string} */ text) => show(split(withoutEscapes(text).split("\n")));
}

/** @param {string} text */
export function markdown(text) {
  const node = el("div");
  markdownIn(node)(text);
  return node;
}

/** @param {string[]} lines */
function split(lines) {
  /** @type {Block[]} */
  const blocks = [];
  for (let at = 0; at < lines.length; ) {
    const kind = kindAt(lines, at);
    const end = kind ? endOf(kind, lines, at) : at + 1;
    if (kind) blocks.push({ kind, lines: lines.slice(at, end) });
    at = end;
  }
  return blocks;
}

/** @param {string[]} lines @param {number} at @returns {Block["kind"] | null} */
function kindAt(lines, at) {
  const line = lines[at] ?? "";
  if (!line.trim()) return null;
  if (FENCE.test(line)) return "code";
  if (HEADING.test(line)) return "heading";
  if (RULE.test(line)) return "rule";
  if (QUOTE.test(line)) return "quote";
  if (ITEM.test(line)) return "list";
  return line.includes("|") && TABLE_RULE.test(lines[at + 1] ?? "") ? "table" : "paragraph";
}

/** The index after a block's last line.
 * @param {Block["kind"]} kind @param {string[]} lines @param {number} start */
function endOf(kind, lines, start) {
  const first = lines[start] ?? "";
  const until = (/** @type {(line: string, at: number) => boolean} */ isPast) => {
    let at = start + 1;
    while (at < lines.length && !isPast(lines[at] ?? "", at)) at++;
    return at;
  };
  const isNumbered = (/** @type {string} */ line) => Boolean(ITEM.exec(line)?.[2]);
  switch (kind) {
    case "code":
      return until(closerOf(first)) + 1;
    case "quote":
      return until((line) => !QUOTE.test(line));
    case "list":
      return until(
        (line) => /^\S/.test(line) && !(ITEM.test(line) && isNumbered(line) === isNumbered(first)),
      );
    case "table":
      return until((line) => !line.includes("|"));
    case "paragraph":
      return until((_, at) => kindAt(lines, at) !== "paragraph");
    default:
      return start + 1;
  }
}

/** Returns the test for the line that closes a fence. @param {string} opening */
function closerOf(opening) {
  const fence = FENCE.exec(opening)?.[2] ?? "";
  return (/** @type {string} */ line) =>
    line.trim().startsWith(fence) && /^ {0,3}[`~]+ *$/.test(line);
}

/** @param {HTMLElement} parent @param {string[]} lines @param {number} depth */
function nest(parent, lines, depth) {
  if (depth >= MOST_DEPTH) parent.append(lines.join("\n"));
  else for (const block of split(lines)) parent.append(DRAW[block.kind](block.lines, depth + 1));
  return parent;
}

/** @param {string} line @param {number} most */
function unindented(line, most) {
  return line.slice(Math.min(line.search(/[^ ]|$/), most));
}

/** @param {string[]} lines */
function code([opening = "", ...lines]) {
  const [, indent = "", , language = ""] = FENCE.exec(opening) ?? [];
  if (closerOf(opening)(lines.at(-1) ?? "")) lines.pop();
  const source = lines.map((line) => unindented(line, indent.length)).join("\n");
  return el(
    "div",
    "code",
    el("pre", "", highlighted(visibleCode(source), language)),
    copyButton(() => source),
  );
}

/** @param {string[]} lines @param {number} depth @returns {HTMLElement} */
function list(lines, depth) {
  const [, indent = "", number] = ITEM.exec(lines[0] ?? "") ?? [];
  /** @type {string[][]} */
  const items = [];
  let width = 0;
  for (const line of lines) {
    const marker = ITEM.exec(line);
    if (marker && (marker[1] ?? "").length <= indent.length + 1) {
      width = marker[0].length;
      items.push([
        line
          .slice(width)
          .replace(/^\[ \] /, "☐ ")
          .replace(/^\[x\] /i, "☑ "),
      ]);
    } else {
      items.at(-1)?.push(unindented(line, width));
    }
  }
  const node = number ? el("ol", { start: Number(number) }) : el("ul");
  for (const item of items) node.append(nest(el("li"), item, depth));
  return node;
}

/** @param {string[]} lines */
function table([head = "", rule = "", ...rows]) {
  const cells = (/** @type {string} */ line) =>
    line
      .trim()
      .replace(/^\||\|$/g, "")
      .split(/(?<!\\)\|/)
      .map((cell) => cell.trim());
  const sides = cells(rule).map((cell) =>
    cell.endsWith(":") ? (cell[0] === ":" ? "center" : "right") : "",
  );
  const row = (/** @type {"th" | "td"} */ tag, /** @type {string} */ line) => {
    const texts = cells(line);
    if (texts.length > MOST_COLUMNS) texts.push(texts.splice(MOST_COLUMNS).join(" | "));
    return el("tr", "", ...texts.map((text, at) => el(tag, sides[at], inline(text))));
  };
  const body = el("tbody");
  for (const line of rows) body.append(row("td", line));
  return el("div", "table", el("table", "", el("thead", "", row("th", head)), body));
}

/** @type {Record<"paragraph" | "heading" | "rule" | "quote" | "code" | "list" | "table",
 *   (lines: string[], depth: number) => HTMLElement>} */
const DRAW = {
  paragraph: (lines) => el("p", "", inline(lines.join("\n"))),
  heading([line = ""]) {
    const [, marks = "#", text = ""] = HEADING.exec(line) ?? [];
    return el(HEADINGS[marks.length - 1] ?? "h6", "", inline(text));
  },
  rule: () => el("hr"),
  quote: (lines, depth) =>
    nest(
      el("blockquote"),
      lines.map((line) => line.replace(QUOTE, "")),
      depth,
    ),
  code,
  list,
  table,
};
