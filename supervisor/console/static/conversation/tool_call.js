// An ACP tool call: one line, which opens to its command, its diffs and its output.

import { compare } from "../text/compare.js";
import { diffCounts, diffListing, exactListing, outputListing } from "../text/listings.js";
import { stringOf, visibleName } from "../text/visible.js";
import { Fold } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { pathName } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { objectsIn, textOf } from "./transcript.js";

const TITLE_CHARACTERS = 300;
const OUTPUT_LINES = 10;
const DIFF_LINES = 16;
const FENCED = /^(`{3,9})\w*\n(.*)\n\1$/s;
/** @type {Map<unknown, import("../ui/icons.js").IconName>} */
const ICONS = new Map([
  ["read", "file"],
  ["edit", "edit"],
  ["delete", "close"],
  ["move", "folder"],
  ["search", "search"],
  ["execute", "terminal"],
  ["think", "thought"],
  ["fetch", "globe"],
]);

/** @type {import("./blocks.js").BlockView} */
export function toolCall(node) {
  const fold = new Fold("step tool");
  node.append(fold.node);
  /** @type {{of: unknown, files: {path: string, rows: import("../text/compare.js").Row[]}[]}} */
  let compared = { of: undefined, files: [] };
  return ({ data: call, text: streamed }, { isOver }) => {
    if (compared.of !== call.diffs) compared = { of: call.diffs, files: call.diffs.map(rowsOf) };
    const { files } = compared;
    const title = stringOf(call.title) || "A tool";
    const output = outputOf(call, streamed);
    const hasFailed = call.status === "failed";
    const wasDenied = call.wasDenied && call.status !== "completed";
    const showsOutput = output && !wasDenied && (hasFailed || !files.length);
    const shownTitle = visibleName(title.slice(0, TITLE_CHARACTERS));
    const description = call.rawInput?.command && stringOf(call.rawInput.description);
    const summary = [
      icon(ICONS.get(call.kind) ?? "tool"),
      ["read", "edit", "delete"].includes(call.kind)
        ? pathName(shownTitle, "")
        : el("span", { className: "clip", title }, shownTitle),
      files.length > 0 &&
        !hasFailed &&
        !wasDenied &&
        diffCounts(files.flatMap((file) => file.rows)),
      wasDenied ? el("span", "quiet", "denied") : statusOf(call.status, isOver),
    ];
    const body = () => [
      description && el("p", "quiet", description),
      !files.length && inputOf(call, title),
      ...files.flatMap(({ path, rows }) => [
        files.length > 1 && el("div", "path", visibleName(path)),
        diffListing(rows, DIFF_LINES),
      ]),
      showsOutput && outputListing(output, OUTPUT_LINES),
      !files.length && !output && !wasDenied && el("p", "quiet", "No output."),
    ];
    const isNews = showsOutput
      ? hasFailed || call.kind === "execute"
      : files.length > 0 && call.status === "completed";
    fold.show(summary, body, Boolean(isNews));
  };
}

/** An edit may hold only a part of its file, so only a new file's lines have true numbers.
 * @param {Json} diff */
function rowsOf({ path, oldText, newText }) {
  const rows = compare(stringOf(oldText), stringOf(newText));
  const isNew = oldText == null;
  return {
    path: stringOf(path),
    rows: isNew ? rows : rows.map(({ sign, text }) => ({ sign, text })),
  };
}

/** @param {unknown} status @param {boolean} isOver Whether its turn has ended. */
function statusOf(status, isOver) {
  if (status === "completed") return null;
  if (status === "failed") return el("span", "bad", "failed");
  return isOver
    ? el("span", "quiet", "unfinished")
    : el("span", { className: "spinner", role: "img", ariaLabel: "running" });
}

/** @param {Json} call @param {string} title */
function inputOf({ rawInput }, title) {
  const { command } = rawInput ?? {};
  if (!command) {
    const isEmpty = !rawInput || !Object.keys(rawInput).length;
    if (!isEmpty) return exactListing(JSON.stringify(rawInput, null, 2));
    return title.length > TITLE_CHARACTERS && exactListing(title);
  }
  const line = Array.isArray(command) ? command.map(quoted).join(" ") : stringOf(command);
  const isInTitle = title.slice(0, TITLE_CHARACTERS).includes(line) && !line.includes("\n");
  return !isInTitle && exactListing(`$ ${line}`);
}

/** @param {unknown} word */
function quoted(word) {
  const text = stringOf(word);
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** @param {Json} call @param {string} streamed */
function outputOf({ content, rawInput, rawOutput: raw }, streamed) {
  const texts = objectsIn(content).map((part) => textOf(part.content).trimEnd());
  const said = texts
    .filter((text) => text && text !== rawInput?.description)
    .map((text) => FENCED.exec(text)?.[2] ?? text);
  // ACP leaves `rawOutput` to the agent. These are the shapes that the known agents use.
  const known =
    raw?.formatted_output ??
    raw?.output ??
    raw?.result?.content ??
    raw?.error?.message ??
    raw?.error ??
    raw;
  const fallback = Array.isArray(known) ? known.map(textOf).join("\n") : stringOf(known);
  return (said.join("\n") || streamed || fallback).trimEnd();
}
