// The places that belong to the preview: the app alone, the way to it, and the list of links.

import { page } from "../pages/layout.js";
import { state } from "../server/state.js";
import { topbar } from "../shell/topbar.js";
import { button } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { empty } from "../ui/notes.js";
import { href, inSameFolder } from "../ui/places.js";
import { addressOf } from "./address.js";
import { previewPane } from "./pane.js";
import { linkList, NEEDS_TOKEN } from "./sharing.js";

/** @type {View} */
export function previewView(signal, { rest }) {
  const { conversation } = inSameFolder();
  const pane = previewPane(signal, portIn(rest), {
    folder: conversation === "main" ? "" : conversation,
    onChoice: (port) => location.assign(href("preview", port, inSameFolder())),
  });
  return el("div", "view", topbar(signal, "Preview"), pane);
}

/** The owner comes here from an app that asked for a link. Any site can link here, so it takes a click.
 * @type {View} */
export function openView(signal, { rest, query }) {
  async function go() {
    const port = portIn(rest) || state.overview.views[0]?.port;
    if (!port) throw new Error("The agent has no app yet. Ask it to start its dev server.");
    const url = new URL(await addressOf(port));
    // The path is a stranger's text. Set as a part of the link's own URL, it cannot change the host.
    const [path = "", ...search] = (query.get("path") ?? "/").split("?");
    url.pathname = path;
    url.search = [search.join("?"), url.search.slice(1)].filter(Boolean).join("&");
    location.assign(url);
  }
  const title = portIn(rest) ? `The app on port ${portIn(rest)}` : "The agent's app";
  const action = button("Open the app", go, { style: "primary" });
  return page(
    signal,
    "Open the app",
    "",
    empty("preview", title, "This lets this browser into the app, until you sign out.", action),
  );
}

/** @type {View} */
export function linksView(signal) {
  if (!state.overview.links)
    return page(signal, "Links", "", empty("link", "Sharing is off", NEEDS_TOKEN));
  const about = "Each link lets a browser into one app. Revoking one ends it at once.";
  return page(signal, "Links", about, linkList(signal, 0).node);
}

/** @param {string} text */
function portIn(text) {
  return /^\d{1,5}$/.test(text) ? Number(text) : 0;
}
