// Times and amounts, as the reader's locale writes them.

import { el } from "./dom.js";

const DAY = /** @type {const} */ ({ month: "short", day: "numeric" });
const CLOCK = /** @type {const} */ ({ hour: "numeric", minute: "2-digit" });
const THIS_YEAR = new Intl.DateTimeFormat(undefined, { ...DAY, ...CLOCK });
const OTHER_YEAR = new Intl.DateTimeFormat(undefined, { year: "numeric", ...DAY, ...CLOCK });
const EXACT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** The date and the time. @param {string | null | undefined} stamp */
export function time(stamp, { exact = false } = {}) {
  const date = new Date(stamp ?? Number.NaN);
  if (Number.isNaN(date.getTime())) return el("time");
  const short = date.getFullYear() === new Date().getFullYear() ? THIS_YEAR : OTHER_YEAR;
  const properties = { dateTime: date.toISOString(), title: EXACT.format(date) };
  return el("time", properties, (exact ? EXACT : short).format(date));
}

/** @param {string} from @param {string} to */
export function duration(from, to) {
  const seconds = Math.max(Math.round((Date.parse(to) - Date.parse(from)) / 1000), 1);
  const minutes = Math.floor(seconds / 60);
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

/** @param {number} number @param {string} noun */
export function count(number, noun) {
  return `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 4);
  const amount = (bytes / 1000 ** power).toLocaleString(undefined, { maximumFractionDigits: 1 });
  return `${amount} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** If it does not fit, its folders give way, and the file's own name stays. @param {string} path */
export function pathName(path, style = "mono") {
  const at = path.lastIndexOf("/") + 1;
  const parts = [
    at > 0 && el("span", "clip", path.slice(0, at)),
    el("span", "clip", path.slice(at)),
  ];
  return el("span", { className: `clip path-name ${style}`, title: path }, ...parts);
}
