// What the page knows of the supervisor. `sync.js` keeps it up to date.

export const state = {
  reachable: true,
  /** @type {{id: string | null, name: string, scopes: string[], warnings: string[], expiresAt?: string}} */
  caller: { id: null, name: "", scopes: [], warnings: [] },
  /** It is set before any view is drawn. */
  overview: /** @type {Overview} */ ({}),
  /** @type {Question[]} */
  questions: [],
  /** @type {Conversation[]} */
  conversations: [],
  /** They are read when they are needed. @type {Conversation[]} */
  closed: [],
  /** The interactions that have not ended, oldest first. @type {Interaction[]} */
  pending: [],
  /** The tools that have changed since they were pinned. @type {Json[]} */
  changes: [],
};

/** @type {Set<() => void>} */
const watchers = new Set();

/** @param {Partial<typeof state>} changes */
export function update(changes) {
  Object.assign(state, changes);
  for (const watcher of [...watchers]) {
    try {
      watcher();
    } catch (error) {
      reportError(error); // One part that cannot be drawn must not stop the others.
    }
  }
}

/** Calls `watcher` now and after each update.
 * @param {AbortSignal | null} signal @param {() => void} watcher */
export function watch(signal, watcher) {
  watchers.add(watcher);
  signal?.addEventListener("abort", () => watchers.delete(watcher));
  watcher();
}

/** Like `watch`, but only when what `pick` returns has changed.
 * @template Value
 * @param {AbortSignal | null} signal @param {() => Value} pick @param {(value: Value) => void} draw */
export function watchValue(signal, pick, draw) {
  /** @type {string | undefined} */
  let last = "";
  watch(signal, () => {
    const value = pick();
    const now = JSON.stringify(value);
    if (now === last) return;
    last = now;
    draw(value);
  });
}

/** @param {string} scope */
export function may(scope) {
  return state.caller.scopes.includes(scope);
}

/** Whether the supervisor runs the agent's interactions, and so has their events. */
export function hasConversations() {
  return ["acp", "command"].includes(state.overview.agent.kind);
}

/** @param {string | null} id */
export function conversationOf(id) {
  return state.conversations.find((each) => each.conversationId === id);
}

/** @param {string} id */
export function titleOf(id) {
  const found = conversationOf(id) ?? state.closed.find((each) => each.conversationId === id);
  if (found?.title || id === "main") return found?.title || "Main";
  return found ? found.lastInteraction?.input || "Untitled" : "Closed or unknown";
}

/** The conversation, if it has a folder of its own, and else "". @param {string | null | undefined} id */
export function folderOf(id) {
  return id && conversationOf(id)?.branch ? id : "";
}

/** The views of all that work in one folder. @param {string} folder From `folderOf`. */
export function viewsIn(folder) {
  return state.overview.views.filter((view) => folderOf(view.conversationId) === folder);
}

/** What has become of a conversation's newest work. @param {Conversation} conversation */
export function outcomeOf({ lastInteraction: task, keptAt = "", publishedAt = "" }) {
  const newest = keptAt > publishedAt ? keptAt : publishedAt;
  if (newest && newest >= (task?.startedAt ?? "")) return newest === keptAt ? "kept" : "published";
  return { completed: "done", rejected: "failed", cancelled: "stopped" }[task?.state ?? ""] ?? "";
}
