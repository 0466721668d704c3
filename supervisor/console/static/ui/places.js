// Each place in the console has a URL, in the fragment: `#/name/rest?query`.

/** @returns {Place} */
export function currentPlace() {
  const [path = "", query] = location.hash.replace(/^#\/?/, "").split("?");
  const [name = "", ...rest] = path.split("/");
  return { name, rest: rest.map(decoded).join("/"), query: new URLSearchParams(query) };
}

/** @param {string} name @param {string | number} rest @param {Record<string, string>} query */
export function href(name, rest = "", query = {}) {
  const search = String(new URLSearchParams(query));
  return `#/${name}${rest === "" ? "" : `/${encodePath(String(rest))}`}${search && `?${search}`}`;
}

/** Half of a surrogate pair stands for a byte of a file's name that is not UTF-8.
 * @param {string} path */
export function encodePath(path) {
  return path.replace(/[^/]/gu, (character) =>
    /\p{Surrogate}/u.test(character)
      ? `%${(0x100 | (character.charCodeAt(0) & 0xff)).toString(16).slice(1)}`
      : encodeURIComponent(character),
  );
}

/** The reverse of `encodePath`, for one name. @param {string} part */
function decoded(part) {
  return part.replace(/%[0-7][\da-f]|%[c-f][\da-f](%[89ab][\da-f])+|%[\da-f]{2}/gi, (bytes) => {
    try {
      return decodeURIComponent(bytes);
    } catch {
      const values = bytes.split("%").slice(1);
      return String.fromCharCode(...values.map((hex) => 0xdc00 + Number.parseInt(hex, 16)));
    }
  });
}

/** The conversation whose own folder the current page is about, as a query. @returns {Record<string, string>} */
export function inSameFolder() {
  const conversation = currentPlace().query.get("conversation");
  return conversation ? { conversation } : {};
}

/** Resolves once the place is drawn, which clears any toast and dialog. @param {string} address */
export async function goTo(address) {
  if (location.hash === address) return;
  location.hash = address;
  await new Promise((resolve) => addEventListener("hashchange", resolve, { once: true }));
}
