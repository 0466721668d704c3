// The menus of the prompt box: the agent's commands after `/`, and the folder's files after `@`.

import { call } from "../server/requests.js";
import { may, state } from "../server/state.js";
import { visibleName } from "../text/visible.js";
import { el, fill } from "../ui/dom.js";
import { pathName } from "../ui/format.js";

const MAX_ENTRIES = 50;

/** @typedef {{insert: string, parts: Child[]}} Entry */

/** @param {HTMLTextAreaElement} box
 * @param {() => {commands: string, files: string}} sources The conversations that have them. */
export function menuFor(box, sources) {
  const node = el("ul", { className: "menu-list", id: "menu", role: "listbox", hidden: true });
  node.ariaLabel = "Suggestions";
  /** @type {Entry[]} */
  let entries = [];
  let [chosen, asks] = [0, 0];
  const typed = () => /^\/\S*$|(?<!\S)@\S*$/.exec(box.value.slice(0, box.selectionStart))?.[0];

  async function offer() {
    const [word, ask] = [typed(), ++asks];
    const found = word ? await entriesFor(word, sources()).catch(() => []) : [];
    if (ask === asks) show(found);
  }

  /** @param {Entry[]} found */
  function show(found, at = 0) {
    [entries, chosen, node.hidden] = [found, at, !found.length];
    const rows = entries.map((entry, index) => {
      const properties = { id: `menu-${index}`, role: "option", ariaSelected: `${index === at}` };
      return el("li", { ...properties, onclick: () => take(entry) }, ...entry.parts);
    });
    fill(node, ...rows);
    rows[at]?.scrollIntoView({ block: "nearest" });
    box.setAttribute("aria-activedescendant", rows[at]?.id ?? "");
  }

  function close() {
    asks++;
    show([]);
  }

  /** @param {Entry} entry */
  function take({ insert }) {
    const end = box.selectionStart;
    box.setRangeText(`${insert} `, end - (typed()?.length ?? 0), end, "end");
    box.dispatchEvent(new Event("input"));
  }

  box.setAttribute("aria-controls", node.id);
  box.ariaAutoComplete = "list";
  box.addEventListener("input", offer);
  box.addEventListener("blur", close);
  node.onpointerdown = (event) => event.preventDefault(); // The box keeps the focus.
  box.addEventListener("keydown", (event) => {
    const [entry, step] = [entries[chosen], { ArrowDown: 1, ArrowUp: -1 }[event.key]];
    if (!entry || event.isComposing || event.shiftKey) return;
    if (event.key === "Enter" && (!typed() || entry.insert === typed())) return close();
    if (step) show(entries, (chosen + step + entries.length) % entries.length);
    else if (event.key === "Enter" || event.key === "Tab") take(entry);
    else if (event.key === "Escape") close();
    else return;
    event.preventDefault();
  });
  return { node, close };
}

/** @param {string} word @param {{commands: string, files: string}} sources
 * @returns {Promise<Entry[]>} */
async function entriesFor(word, { commands: withCommands, files: withFiles }) {
  const query = word.slice(1).toLowerCase();
  if (word.startsWith("/")) {
    const { commands } = await call("command_list", { conversationId: withCommands });
    const at = (/** @type {Json} */ command) => command.name.toLowerCase().indexOf(query);
    return commands
      .filter((/** @type {Json} */ command) => at(command) >= 0)
      .sort(
        (/** @type {Json} */ a, /** @type {Json} */ b) =>
          at(a) - at(b) || (query ? a.name.length - b.name.length : 0),
      )
      .slice(0, MAX_ENTRIES)
      .map((/** @type {Json} */ { name, description }) => ({
        insert: `/${name}`,
        parts: [el("strong", "", `/${visibleName(name)}`), el("span", "clip quiet", description)],
      }));
  }
  if (!(may("workspace") && state.overview.setup.workspace)) return [];
  const { paths } = await call("file_search", { query, conversationId: withFiles });
  return paths.map((/** @type {string} */ path) => ({
    insert: /\s/.test(path) ? `@"${path}"` : `@${path}`,
    parts: [pathName(visibleName(path))],
  }));
}
