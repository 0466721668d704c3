// Markdown within a line: code, emphasis and links. HTML stays text, and an image becomes a link.

import { el } from "../ui/dom.js";
import { visibleCode } from "./visible.js";

const MOST_DEPTH = 4;
// Every span has a greatest length, so no text can make the search take the square of its own.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,3})(?!`)(?<code>.{1,1000}?)(?<!`)\k<ticks>(?!`)/,
    /(?<image>!?)\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /<(?<angled>https?:\/\/[^\s<>]{1,2000})>/,
    /\b(?<bare>https?:\/\/[^\s<>]{0,2000}[^\s<>.,;:!?'")\]*_`])/,
    /\*\*(?=\S)(?<strong>.{1,1000}?)(?<=\S)\*\*(?!\*)/,
    /~~(?=\S)(?<struck>[^~]{1,1000})~~/,
    /(?<![\w*])\*(?=[^\s*])(?<starred>[^*]{1,1000})(?<=\S)\*/,
    /(?<!\w)_(?=[^\s_])(?<underscored>[^_]{1,1000})(?<=\S)_(?!\w)/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gs",
);

/** @param {string} text @returns {DocumentFragment} */
export function inline(text, depth = 0) {
  const nodes = document.createDocumentFragment();
  let at = 0;
  for (const found of depth < MOST_DEPTH ? text.matchAll(SPAN) : []) {
    nodes.append(text.slice(at, found.index), span(found.groups ?? {}, depth + 1));
    at = found.index + found[0].length;
  }
  nodes.append(text.slice(at));
  return nodes;
}

/** @param {Record<string, string | undefined>} found @param {number} depth */
function span(found, depth) {
  const { escaped, code, image, label, target, strong, struck } = found;
  const address = found.angled ?? found.bare;
  if (escaped) return escaped;
  if (code) return el("code", "", visibleCode(code));
  if (address) return link(address, address);
  if (target && image) return link(target, `Image: ${label || target}`);
  if (target) {
    // Words that show an address lead to that address, and to no other.
    const words = inline(label || target, depth);
    return words.querySelector("a") ? words : link(target, words);
  }
  if (strong) return el("strong", "", inline(strong, depth));
  if (struck) return el("s", "", inline(struck, depth));
  return el("em", "", inline(found.starred ?? found.underscored ?? "", depth));
}

/** Only a whole web or mail address becomes a link. @param {string} target @param {Child} label */
function link(target, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(target) || !URL.canParse(target)) {
    return el("span", { title: target }, label);
  }
  const { href } = new URL(target);
  return el("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
}
