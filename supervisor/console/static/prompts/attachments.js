// Files that go with a prompt: choosing, pasting and dropping them, and showing them afterwards.

import { reaching, request } from "../server/requests.js";
import { may } from "../server/state.js";
import { visibleName } from "../text/visible.js";
import { dialog, handler, iconButton } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { size } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { report } from "../ui/toast.js";

// SVG is left out, since it is a page that can hold scripts.
const PICTURE = /^image\/(png|jpeg|gif|webp)$/;

/** The button that chooses files. While it is there, the whole page takes pasted and dropped ones.
 * @param {AbortSignal} signal @param {import("./draft.js").Draft} draft */
export function attachButton(signal, draft) {
  const attach = (/** @type {FileList | null | undefined} */ files) =>
    draft.attach([...(files ?? [])]).catch(report);
  const chooser = el("input", { type: "file", multiple: true, hidden: true });
  chooser.onchange = async () => {
    await attach(chooser.files);
    chooser.value = "";
  };
  const paste = (/** @type {ClipboardEvent} */ event) => {
    const { files, types = [] } = event.clipboardData ?? {};
    // An office program adds a picture of the text that was copied.
    if (!files?.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    attach(files);
  };
  const drag = (/** @type {DragEvent} */ event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    if (event.type === "drop") attach(event.dataTransfer.files);
  };
  document.addEventListener("paste", paste, { signal });
  document.addEventListener("dragover", drag, { signal });
  document.addEventListener("drop", drag, { signal });
  return el(
    "span",
    "attach",
    chooser,
    iconButton("attach", "Attach a file", () => chooser.click()),
  );
}

/** @param {File} file */
export function thumbnail(file) {
  if (!PICTURE.test(file.type)) return icon("file");
  const picture = el("img", { src: URL.createObjectURL(file), alt: "" });
  picture.onload = () => URL.revokeObjectURL(picture.src);
  picture.onerror = () => picture.replaceWith(icon("file"));
  return picture;
}

/** One that has been sent. A picture is read when it comes into view.
 * @param {AbortSignal} signal @param {string} conversation @param {Json} attachment */
export function sentAttachment(signal, conversation, { id, name, mimeType, size: bytes }) {
  const parts = [icon("file"), el("span", "clip", visibleName(name)), el("small", "", size(bytes))];
  if (!may("workspace")) return el("span", "chip", ...parts);
  const isPicture = PICTURE.test(mimeType);
  let address = "";
  async function load() {
    if (address) return address;
    const content = await reaching((await request(`/attachments/${conversation}/${id}`)).blob());
    address = URL.createObjectURL(
      new Blob([content], { type: isPicture ? mimeType : content.type }),
    );
    signal.addEventListener("abort", () => URL.revokeObjectURL(address));
    return address;
  }
  const picture = async () => el("img", { className: "picture", src: await load(), alt: name });
  const open = async () => {
    if (isPicture) dialog(visibleName(name), await picture()).classList.add("wide");
    else el("a", { href: await load(), download: name }).click();
  };
  const node = el(
    "button",
    { className: "chip", type: "button", onclick: handler(open) },
    ...parts,
  );
  const sight = new IntersectionObserver(async (entries) => {
    if (!entries.at(-1)?.isIntersecting) return;
    sight.disconnect();
    const shown = await picture().catch(() => null);
    if (shown) shown.onload = () => node.replaceChildren(shown);
  });
  if (isPicture) sight.observe(node);
  signal.addEventListener("abort", () => sight.disconnect());
  return node;
}
