// Making share links, listing them and revoking them.

import { liveList } from "../pages/layout.js";
import { call } from "../server/requests.js";
import { state } from "../server/state.js";
import { button, copyField, dialog, labelled, select } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { time } from "../ui/format.js";
import { note, sentence } from "../ui/notes.js";
import { ownLinks } from "./address.js";

export const NEEDS_TOKEN =
  "Links need token mode. Set `SUPERVISOR_TOKEN` to a long random value, and start the supervisor again.";
const ONLY_HERE =
  "This link works only on this machine. To share it further, put an edge in front, and set `[web] public_url` or `[web] domain`.";
/** @type {[seconds: string, label: string][]} */
export const LIFETIMES = [
  ["3600", "An hour"],
  ["86400", "A day"],
  ["604800", "A week"],
  ["2592000", "30 days"],
];

/** @param {number} port */
export function share(port) {
  const title = `Share the app on port ${port}`;
  if (!state.overview.links) return void dialog(title, el("p", "", sentence(NEEDS_TOKEN)));
  const closed = new AbortController();
  const lifetime = select(LIFETIMES, "86400");
  const made = el("div", "stack");
  const links = linkList(closed.signal, port, () => fill(made));
  const make = button(
    "Make a link",
    async () => {
      const { url } = await call("view_link", { port, ttlSeconds: Number(lifetime.value) });
      const isLocal = /(^|\.)localhost$|^127\.|^\[::1\]$/.test(new URL(url).hostname);
      fill(
        made,
        copyField("Share link", url),
        el("small", "", "Copy it now. It is not shown again."),
        isLocal && note("wait", ONLY_HERE),
      );
      made.querySelector("input")?.focus();
      await links.reload();
    },
    { style: "primary" },
  );
  const about = el(
    "p",
    "quiet",
    "Whoever has the link can do all that the app allows, and nothing else here.",
  );
  const form = el("div", "row bottom", labelled("It works for", lifetime), make);
  dialog(title, about, form, made, links.node).addEventListener("close", () => closed.abort());
}

/** @param {AbortSignal} signal @param {number} port Only the links to this one, unless it is 0.
 * @param {() => void} [onRevoked] */
export function linkList(signal, port, onRevoked) {
  const list = liveList(signal, {
    async load() {
      const { links } = await call("view_link_list");
      return links.filter((/** @type {Json} */ link) => !port || link.ports.includes(port));
    },
    empty: port
      ? "No link to this app works now."
      : "No link works now. To make one, choose Share in the preview.",
    row({ id, ports, expiresAt }) {
      const isOwn = Object.values(ownLinks()).some((link) => link.id === id);
      const revoke = async () => {
        await call("view_link_revoke", { id });
        onRevoked?.();
        await list.reload();
      };
      const name = el(
        "strong",
        "",
        `${isOwn ? "Your preview of port" : "Link to port"} ${ports.join(", ")}`,
      );
      const facts = el("small", "", el("code", "", id), " · until ", time(expiresAt));
      return [el("div", "grow lines", name, facts), button("Revoke", revoke)];
    },
  });
  return list;
}
