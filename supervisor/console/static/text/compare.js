// The rows of a diff, from two texts or from git's patch. Pure.

const CONTEXT = 3;
const MAX_COMPARISONS = 4_000_000;

/** `number` is the line's in the new text, or for a removed line in the old.
 * @typedef {{sign: "+" | "-" | " " | "@", text: string, number?: number}} Row */

/** @param {string} before @param {string} after */
export function compare(before, after) {
  const [a = [], b = []] = [before, after].map((t) => (t ? t.replace(/\n$/, "").split("\n") : []));
  /** @type {Row[]} */
  const rows = [];
  let [i, j] = [0, 0];
  for (const sign of signsOf(a, b)) {
    if (sign !== "+") i++;
    if (sign !== "-") j++;
    const [text = "", number] = sign === "-" ? [a[i - 1], i] : [b[j - 1], j];
    rows.push({ sign, text, number });
  }
  return withoutFarContext(rows);
}

/** The steps from `a` to `b`. If finding the fewest would take long, all in between is replaced.
 * @param {string[]} a @param {string[]} b @returns {Generator<"+" | "-" | " ">} */
function* signsOf(a, b) {
  const shorter = Math.min(a.length, b.length);
  let [head, tail] = [0, 0];
  for (; head < shorter && a[head] === b[head]; head++) yield " ";
  while (head + tail < shorter && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  const [old, now] = [a.slice(head, a.length - tail), b.slice(head, b.length - tail)];
  const common = old.length * now.length <= MAX_COMPARISONS ? commonLengths(old, now) : () => 0;
  for (let i = 0, j = 0; i < old.length || j < now.length; ) {
    const removes = i < old.length && (j === now.length || common(i + 1, j) >= common(i, j + 1));
    const sign = old[i] === now[j] ? " " : removes ? "-" : "+";
    if (sign !== "+") i++;
    if (sign !== "-") j++;
    yield sign;
  }
  for (; tail > 0; tail--) yield " ";
}

/** The length of the longest common subsequence of `a` from `i` on and `b` from `j` on.
 * @param {string[]} a @param {string[]} b */
function commonLengths(a, b) {
  const width = b.length + 1;
  const table = new Uint16Array((a.length + 1) * width);
  const at = (/** @type {number} */ i, /** @type {number} */ j) => table[i * width + j] ?? 0;
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      table[i * width + j] =
        a[i] === b[j] ? at(i + 1, j + 1) + 1 : Math.max(at(i + 1, j), at(i, j + 1));
    }
  }
  return at;
}

/** @param {Row[]} rows @returns {Row[]} */
function withoutFarContext(rows) {
  const near = rows.map((_, at) =>
    rows.slice(Math.max(at - CONTEXT, 0), at + CONTEXT + 1).some((row) => row.sign !== " "),
  );
  const first = near.indexOf(true);
  return rows.flatMap((row, at) => {
    if (!near[at]) return [];
    return at > first && !near[at - 1] ? [{ sign: "@", text: "⋯" }, row] : [row];
  });
}

/** The rows of each file in a patch, by its path. @param {string} patch */
export function readPatch(patch) {
  /** @type {Map<string, Row[]>} */
  const files = new Map();
  /** @type {Row[]} */
  let rows = [];
  let [inHunk, old, now] = [false, 0, 0];
  for (const line of patch.split("\n")) {
    const [sign, text] = [line[0], line.slice(1)];
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (line.startsWith("diff --git ")) {
      // A header names the same path twice, unless the file was moved.
      const both = line.slice("diff --git ".length);
      const half = (both.length - 1) / 2;
      const isMoved = both.slice(0, half).replace("a/", "b/") !== both.slice(half + 1);
      const path = isMoved ? null : unquoted(both.slice(0, half)).slice(2);
      rows = (path && files.get(path)) || [];
      if (path) files.set(path, rows);
      inHunk = false;
    } else if (!inHunk && line.startsWith("rename to ")) {
      files.set(unquoted(line.slice("rename to ".length)), rows);
    } else if (!inHunk && line.startsWith("rename from ")) {
      rows.push({ sign: "@", text: `Moved from ${unquoted(line.slice("rename from ".length))}` });
    } else if (hunk) {
      if (inHunk) rows.push({ sign: "@", text: "⋯" });
      [inHunk, old, now] = [true, Number(hunk[1]), Number(hunk[2])];
    } else if (inHunk && (sign === "+" || sign === "-" || sign === " ")) {
      rows.push({ sign, text, number: sign === "-" ? old : now });
      if (sign !== "+") old++;
      if (sign !== "-") now++;
    } else if (/^(\\ |(old|new) mode |GIT binary|Binary files)/.test(line)) {
      rows.push({ sign: "@", text: /binary/i.test(line) ? "It is not text." : line });
    }
  }
  return files;
}

/** Git quotes an unusual path as C would. @param {string} name */
function unquoted(name) {
  if (!name.startsWith('"')) return name;
  const bytes = [...name.slice(1, -1).matchAll(/\\([0-7]{3})|\\(.)|[^\\]+/g)].flatMap(
    ([plain, octal, letter]) => {
      if (octal) return [Number.parseInt(octal, 8)];
      const control = letter ? "abtnvfr".indexOf(letter) : -1;
      return control < 0 ? [...new TextEncoder().encode(letter ?? plain)] : [7 + control];
    },
  );
  return new TextDecoder().decode(Uint8Array.from(bytes));
}
