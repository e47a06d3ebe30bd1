// Reads and changes the part of the address that says which screen is shown.

let visit = 0;
addEventListener("hashchange", () => visit++);

export const links = {
  home: "#",
  engines: "#/engines",
  /** @param {Record<string, string>} query */
  search: (query) => `#/sessions?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`,
  /** @param {string} id */
  session: (id) => `#${id}`,
  /** @type {(id: string, turn?: string) => string} */
  review: (id, turn) => `#${id}/review${turn ? `/${turn}` : ""}`,
};

/** @returns {Route} */
export function route() {
  const [path, query] = location.hash.slice(1).split("?");
  const [, id, review, turn] = /^([\w-]+)(\/review(?:\/([\w-]+))?)?$/.exec(path) ?? [];
  if (id) return { screen: review ? "review" : "session", id, turn };
  if (path === "/sessions") return { screen: "search", query: new URLSearchParams(query) };
  return { screen: path === "/engines" ? "engines" : "home" };
}

/** For a slow action. What it gives goes to a link only if the person has not moved on, and says whether it did. */
export function ifStillHere() {
  const began = visit;
  return (/** @type {string} */ link) => {
    if (began === visit) location.hash = link;
    return began === visit;
  };
}
