// Where this browser can open one of the agent's apps.

import { call } from "../server/requests.js";
import { state } from "../server/state.js";

const LINKS_KEY = "supervisor.previews";
const LINK_SECONDS = 12 * 3600;
const RENEW_MS = 3600_000;

/** The links that this browser has made for itself, by port. @returns {Record<string, Link>} */
export function ownLinks() {
  return JSON.parse(sessionStorage.getItem(LINKS_KEY) ?? "{}");
}

/** It is never the `url` that the agent lists, which could be a script. @param {number} port */
export async function addressOf(port) {
  const { viewsAreOpen, origins } = state.overview;
  if (viewsAreOpen) return (origins ?? "http://localhost:*").replace("*", String(port));
  const known = ownLinks()[port];
  if (known && Date.parse(known.expiresAt) > Date.now() + RENEW_MS) {
    const { links: live } = await call("view_link_list");
    if (live.some((/** @type {Link} */ link) => link.id === known.id)) return known.url;
  }
  /** @type {Link} */
  const link = await call("view_link", { port, ttlSeconds: LINK_SECONDS });
  sessionStorage.setItem(LINKS_KEY, JSON.stringify({ ...ownLinks(), [port]: link }));
  return link.url;
}
