// Colours for source code. It knows only what most languages share, and never changes the text.

import { el } from "../ui/dom.js";

const MAX_CHARACTERS = 100_000;
const HASH_COMMENTS = /^(py|python|sh|bash|zsh|shell|rb|ruby|toml|ya?ml|dockerfile|makefile)$/i;
const SLASH_COMMENTS =
  /^([cm]?[jt]sx?|javascript|typescript|jsonc?|s?css|c|h|cpp|cs|go|rs|rust|java|kt|swift|php)$/i;
const KEYWORDS =
  "as async await break case catch class const continue def default do done elif else enum except " +
  "export extends false False fi finally fn for from func function if impl import in interface " +
  "let match new nil None null pub raise return static struct switch then throw true True try " +
  "type var while with yield";
const STRING = /"(?:[^"\\\n]|\\.){0,500}"|'(?:[^'\\\n]|\\.){0,500}'|`[^`\n]{0,500}`/.source;
const WORDS = `\\b(${KEYWORDS.replaceAll(" ", "|")})\\b|\\b(\\d[\\w.]*)`;
const WITH_HASH = new RegExp(`((?<!\\S)#.*)|(${STRING})|${WORDS}`, "g");
const WITH_SLASH = new RegExp(`((?<!\\S)//.*|/\\*[^]*?(?:\\*/|$))|(${STRING})|${WORDS}`, "g");
const KINDS = ["comment", "string", "keyword", "number"];

/** @param {string} source @param {string} language A language's name, or a file's extension. */
export function highlighted(source, language) {
  const code = el("code");
  const known = HASH_COMMENTS.test(language) || SLASH_COMMENTS.test(language);
  let at = 0;
  if (known && source.length <= MAX_CHARACTERS) {
    for (const found of source.matchAll(HASH_COMMENTS.test(language) ? WITH_HASH : WITH_SLASH)) {
      const kind = KINDS[found.slice(1).findIndex(Boolean)];
      code.append(source.slice(at, found.index), el("span", `code-${kind}`, found[0]));
      at = found.index + found[0].length;
    }
  }
  code.append(source.slice(at));
  return code;
}
