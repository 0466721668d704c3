// The console's places: which view draws each, and who is offered it.

import { runsView } from "../conversation/runs_view.js";
import { conversationView, newConversationView } from "../conversation/view.js";
import { agentView } from "../pages/agent.js";
import { devicesView } from "../pages/devices.js";
import { filesView } from "../pages/files.js";
import { hostsView } from "../pages/hosts.js";
import { inboxView } from "../pages/inbox.js";
import { page } from "../pages/layout.js";
import { searchView } from "../pages/search.js";
import { servicesView } from "../pages/services.js";
import { tokensView } from "../pages/tokens.js";
import { toolsView } from "../pages/tools.js";
import { traceView } from "../pages/trace.js";
import { usageView } from "../pages/usage.js";
import { linksView, openView, previewView } from "../preview/views.js";
import { hasConversations, may, state } from "../server/state.js";
import { el } from "../ui/dom.js";
import { empty } from "../ui/notes.js";
import { href } from "../ui/places.js";

/**
 * @typedef {object} Route
 * @property {View} view
 * @property {string} needs The scope.
 * @property {"workspace" | "services"} [table] It needs this turned on in the settings.
 * @property {[label: string, icon: import("../ui/icons.js").IconName]} [menu]
 */

/** @type {Map<string, Route>} */
export const ROUTES = new Map([
  ["c", { view: conversationView, needs: "read" }],
  ["new", { view: newConversationView, needs: "run" }],
  ["inbox", { view: inboxView, needs: "read" }],
  ["search", { view: searchView, needs: "read" }],
  ["open", { view: openView, needs: "workspace" }],
  ["agent", { view: agentView, needs: "read" }],
  ["preview", { view: previewView, needs: "workspace", menu: ["Preview", "preview"] }],
  ["files", { view: filesView, needs: "workspace", table: "workspace", menu: ["Files", "folder"] }],
  [
    "services",
    { view: servicesView, needs: "workspace", table: "services", menu: ["Services", "services"] },
  ],
  ["links", { view: linksView, needs: "workspace", menu: ["Links", "link"] }],
  ["usage", { view: usageView, needs: "read", menu: ["Usage", "usage"] }],
  ["hosts", { view: hostsView, needs: "read", menu: ["Hosts", "globe"] }],
  ["tools", { view: toolsView, needs: "read", menu: ["Tools", "tool"] }],
  ["trace", { view: traceView, needs: "read", menu: ["Trace", "trace"] }],
  ["devices", { view: devicesView, needs: "read", menu: ["Devices", "bell"] }],
  ["tokens", { view: tokensView, needs: "admin", menu: ["Tokens", "key"] }],
]);

/** @param {Route} route */
export function isOffered({ needs, table }) {
  return may(needs) && (!table || state.overview.setup[table]);
}

/** @param {Place} place */
export function isConversation({ name }) {
  return ["", "c", "new"].includes(name);
}

/** @type {View} */
export function viewOf(signal, place) {
  if (isConversation(place) && !hasConversations()) return runsView(signal, place);
  const route = ROUTES.get(place.name);
  if (route && isOffered(route)) return route.view(signal, place);
  let advice = "The console has no such page.";
  if (route)
    advice = "The workspace is off. Use a preset, or add a `[workspace]` table to the settings.";
  if (route && !may(route.needs))
    advice = `It needs the scope “${route.needs}”. Sign in with a token that has it.`;
  const home = el("a", { className: "button", href: href("") }, "Back to the agent");
  return page(signal, "Not here", "", empty("search", "This page is not available", advice, home));
}
