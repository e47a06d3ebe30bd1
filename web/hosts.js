// The fields that choose a place on one of the hosts.

import { exactInput, field, fill, h, morph, note, options, redrawer } from "./dom.js";
import { store } from "./store.js";

let lists = 0;

/** Repairs, installations and logins need that. @param {Host | undefined} host */
export const allowsAsk = (host) => ["ask", "unrestricted"].includes(host?.max_posture ?? "");

/**
 * Fields for a host and a folder. They begin with the place that was used last, and `update` brings in the hosts as they are.
 * @param {(event: Event) => void} onChange
 */
export function placeFields(onChange) {
  const last = JSON.parse(localStorage.getItem("place") ?? "{}");
  const [host, allowed] = [h("select"), h("datalist", { id: `folders-${++lists}` })];
  const folder = exactInput({ list: allowed.id, required: true });
  const [hostField, folderField, lack] = [field("Host", host), field("Folder", folder), note("", "warn lack")];
  const redraw = redrawer(host);
  const read = () => ({ host: host.value, cwd: folder.value.trim() });

  function hostChanged() {
    const folders = store.host(host.value)?.allow ?? [];
    fill(
      allowed,
      folders.map((value) => h("option", { value })),
    );
    folder.value = host.value === last.host ? last.cwd : (folders[0] ?? "");
  }

  function update() {
    const names = store.hosts.filter((host) => host.online && !host.draining).map(({ name }) => name);
    const before = host.value;
    redraw(names, () => options(names, before || last.host));
    if (host.value !== before) hostChanged();
    [hostField.hidden, folderField.hidden] = [names.length === 0 || store.hosts.length < 2, names.length === 0];
    morph(lack, [
      names.length === 0 &&
        "No host is online, so nothing can start. Run turnwire host on a machine that has the code.",
    ]);
  }

  update();
  host.addEventListener("change", hostChanged);
  const node = h("div", { class: "row" }, hostField, folderField, allowed, lack);
  node.addEventListener("change", onChange);
  return { node, read, update, remember: () => localStorage.setItem("place", JSON.stringify(read())) };
}
