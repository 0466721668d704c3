// Where this browser can open one of the agent's apps.

import { call } from "../server/requests.js";
import { folderOf, state, viewsIn } from "../server/state.js";

const LINK_SECONDS = 24 * 3600;
const MAX_PORTS = 16;

/** The other ports of the same folder, which may be parts of the same app. @param {number} port */
export function portsBeside(port) {
  const view = state.overview.views.find((each) => each.port === port);
  const others = view ? viewsIn(folderOf(view.conversationId)).filter((each) => each !== view) : [];
  return state.overview.origins
    ? others
        .map((each) => each.port)
        .slice(0, MAX_PORTS - 1)
        .sort()
    : [];
}

/** It is never the `url` that the agent lists, which could be a script.
 * @param {number} port @returns {Promise<string>} */
export async function addressOf(port) {
  const { viewsAreOpen, origins } = state.overview;
  if (viewsAreOpen) return (origins ?? "http://localhost:*").replace("*", String(port));
  const wanted = { port, ports: portsBeside(port), ttlSeconds: LINK_SECONDS, preview: true };
  return (await call("view_link", wanted)).url;
}
