// What this browser keeps beside its token. Projects on a laptop take turns at one origin, so each
// key names its project. A failure to store loses nothing while the page is open.

import { state } from "./state.js";

const NAME = "supervisor";
/** @type {Promise<IDBDatabase> | undefined} */
let opening;

/** @param {string} name */
export function keyOf(name) {
  return `supervisor.kept ${state.overview.stateDir} ${name}`;
}

/** For what may hold files. @param {string} name @param {unknown} value Null deletes it. */
export async function keep(name, value) {
  const key = keyOf(name);
  await transact("readwrite", (store) => (value ? store.put(value, key) : store.delete(key)));
}

/** The values whose names begin so, in the order of their names.
 * @param {string} start @returns {Promise<Json[]>} */
export async function kept(start) {
  const range = IDBKeyRange.bound(keyOf(start), `${keyOf(start)}\uffff`);
  return (await transact("readonly", (store) => store.getAll(range))) ?? [];
}

export async function forgetAll() {
  for (const key of Object.keys(localStorage))
    if (key.startsWith("supervisor.kept ")) localStorage.removeItem(key);
  await transact("readwrite", (store) => store.clear());
}

/** @param {IDBTransactionMode} mode @param {(store: IDBObjectStore) => IDBRequest} act */
async function transact(mode, act) {
  opening ??= new Promise((resolve, reject) => {
    const request = indexedDB.open(NAME, 1);
    request.onupgradeneeded = () => request.result.createObjectStore(NAME);
    request.onsuccess = () => resolve(request.result);
    request.onerror = reject;
  });
  try {
    const transaction = (await opening).transaction(NAME, mode);
    const request = act(transaction.objectStore(NAME));
    await new Promise((resolve) => {
      transaction.oncomplete = transaction.onabort = resolve;
    });
    return request.result;
  } catch {
    return undefined;
  }
}
