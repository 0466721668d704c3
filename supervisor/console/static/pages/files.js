// Browsing the workspace, and moving files into and out of it.

import { get, Refused, reaching, request } from "../server/requests.js";
import { folderOf, titleOf } from "../server/state.js";
import { highlighted } from "../text/highlight.js";
import { visible, visibleName } from "../text/visible.js";
import { button, confirmed, dialog, handler, iconButton } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { count, size } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { loading, note } from "../ui/notes.js";
import { encodePath, href, inSameFolder } from "../ui/places.js";
import { announce, messageOf } from "../ui/toast.js";
import { lines, live, page } from "./layout.js";

const [UPLOADED, LEFT] = ["Uploaded.", "Left as it was."];
const MAX_TEXT_BYTES = 1_000_000;
const MAX_PICTURE_BYTES = 20_000_000;
// SVG is left out, since it is a page that can hold scripts. It is shown as text.
const PICTURES = ["png", "jpg", "jpeg", "gif", "webp", "avif"];

/** @param {string} path @param {string} conversation */
function routeOf(path, conversation) {
  return `/files/${encodePath(path)}?conversationId=${encodeURIComponent(conversation)}`;
}

/** @param {string} path @param {Record<string, string>} query */
function placeOf(path, query = {}) {
  return href("files", path, { ...inSameFolder(), ...query });
}

/** @type {View} */
export function filesView(signal, { rest, query }) {
  const path = rest
    .split("/")
    .filter((name) => !["", ".", ".."].includes(name))
    .join("/");
  const conversation = query.get("conversation") ?? "main";
  const actions = el("div", "row");
  const content = live(
    signal,
    () => read(signal, routeOf(path, conversation), path, query.get("after")),
    (found) => {
      fill(
        actions,
        found.entries
          ? uploader(conversation, path, content.reload)
          : button("Download", () => download(conversation, path), { icon: "download" }),
      );
      return found.entries ? folder(path, found) : [file(signal, path, found)];
    },
    { repeats: false },
  );
  const again = iconButton("reload", "Reload", content.reload);
  return page(
    signal,
    "Files",
    folderOf(conversation) && `In the folder of “${titleOf(conversation)}”.`,
    el("div", "row", breadcrumbs(path), again, actions),
    content.node,
  );
}

/** A folder's entries, or a file's size and, if it is small enough to show, its bytes.
 * @param {AbortSignal} signal @param {string} route @param {string} path @param {string | null} after */
async function read(signal, route, path, after) {
  const response = await request(route + (after ? `&after=${encodePath(after)}` : ""), {
    signal,
  });
  if (!response.headers.has("content-disposition")) return reaching(response.json());
  const length = Number(response.headers.get("content-length"));
  const fits =
    length <= (PICTURES.includes(extensionOf(path)) ? MAX_PICTURE_BYTES : MAX_TEXT_BYTES);
  const bytes = fits ? await reaching(response.arrayBuffer()) : await response.body?.cancel();
  return { length, bytes, readAt: Date.now() };
}

/** @param {string} path */
function extensionOf(path) {
  return path.split(/[./]/).at(-1)?.toLowerCase() ?? "";
}

/** @param {string} path */
function breadcrumbs(path) {
  const names = path ? path.split("/") : [];
  const links = names.flatMap((name, at) => [
    "/",
    el("a", { href: placeOf(names.slice(0, at + 1).join("/")) }, visibleName(name)),
  ]);
  return el(
    "nav",
    { className: "breadcrumbs grow", ariaLabel: "Path" },
    el("a", { href: placeOf("") }, "Workspace"),
    ...links,
  );
}

/** @param {string} path @param {{entries: Json[], next?: string}} listing */
function folder(path, { entries, next }) {
  if (!entries.length)
    return [el("p", "nothing", "This folder is empty. Upload a file, or give the agent a task.")];
  const foldersFirst = entries.toSorted(
    (a, b) => Number(b.type === "folder") - Number(a.type === "folder"),
  );
  const rows = foldersFirst.map(({ name, type, size: bytes }) => {
    const fact = el("small", "", type === "file" ? size(bytes) : type === "folder" ? "" : type);
    const parts = [
      icon(type === "folder" ? "folder" : "file"),
      el("span", "clip grow", visibleName(name)),
      fact,
    ];
    return el("li", "", el("a", { href: placeOf(path ? `${path}/${name}` : name) }, ...parts));
  });
  const more = next
    ? [el("a", { className: "button", href: placeOf(path, { after: next }) }, "Next page")]
    : [];
  return [el("ul", "rows linked", ...rows), ...more];
}

/** @param {AbortSignal} signal @param {string} path @param {{length: number, bytes?: ArrayBuffer}} found */
function file(signal, path, { length, bytes }) {
  if (!bytes)
    return note("plain", `At ${size(length)}, it is too large to show. Download it instead.`);
  if (!length) return el("p", "nothing", "This file is empty.");
  if (PICTURES.includes(extensionOf(path))) {
    const src = URL.createObjectURL(new Blob([bytes], { type: "image/png" })); // Browsers detect which.
    signal.addEventListener("abort", () => URL.revokeObjectURL(src));
    return el("img", { className: "picture", src, alt: visibleName(path) });
  }
  if (new Uint8Array(bytes).includes(0))
    return note("plain", `It is not text. Download it to open it (${size(length)}).`);
  const text = visible(new TextDecoder().decode(bytes).replaceAll("\r\n", "\n").replace(/\n$/, ""));
  const numbers = el(
    "pre",
    { className: "numbers", ariaHidden: "true" },
    text
      .split("\n")
      .map((_, at) => at + 1)
      .join("\n"),
  );
  return el("div", "listing source", numbers, el("pre", "", highlighted(text, extensionOf(path))));
}

/** A plain link could not carry the token. @param {string} conversation @param {string} path */
async function download(conversation, path) {
  const blob = await reaching((await request(routeOf(path, conversation))).blob());
  const link = el("a", {
    href: URL.createObjectURL(blob),
    download: path.split("/").at(-1) ?? "file",
  });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** @param {string} conversation @param {string} path @param {() => Promise<void>} reload */
function uploader(conversation, path, reload) {
  const chooser = el("input", { type: "file", multiple: true, hidden: true });
  const status = el("span");
  chooser.onchange = handler(async () => {
    const files = [...(chooser.files ?? [])];
    chooser.value = "";
    /** @type {string[]} */
    const outcomes = [];
    for (const body of files) {
      fill(status, loading(`${outcomes.length + 1} of ${files.length}`));
      const target = path ? `${path}/${body.name}` : body.name;
      outcomes.push(await upload(conversation, target, body).catch(messageOf));
    }
    fill(status);
    reload(); // A file that is chosen meanwhile must not find this handler busy.
    const done = outcomes.filter((outcome) => outcome === UPLOADED).length;
    if (outcomes.some((outcome) => ![UPLOADED, LEFT].includes(outcome))) {
      const rows = files.map(({ name }, at) =>
        el("li", "", lines(visibleName(name), outcomes[at])),
      );
      dialog(`Uploaded ${done} of ${count(files.length, "file")}`, el("ul", "rows", ...rows));
    } else if (done) announce(`Uploaded ${count(done, "file")}.`);
  });
  return el(
    "div",
    "row",
    status,
    chooser,
    button("Upload", () => chooser.click(), { icon: "upload" }),
  );
}

/** @param {string} conversation @param {string} path @param {File} body */
async function upload(conversation, path, body) {
  const exists = await request(routeOf(path, conversation), { method: "HEAD" }).then(
    () => true,
    (error) => {
      if (error instanceof Refused && error.status === 404) return false;
      throw error;
    },
  );
  const text = `${visibleName(path)} is there already, and its content would be lost.`;
  if (exists && !(await confirmed("Replace the file?", text, "Replace it"))) return LEFT;
  await get(routeOf(path, conversation), { method: "PUT", body, signal: null });
  return UPLOADED;
}
