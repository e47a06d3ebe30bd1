// The machines that can run sessions, and the fields that choose a place on one.

import { get } from "./api.js";
import { field, fill, h } from "./dom.js";

/** @type {Host[]} */
let known = [];

export const hosts = {
  async refresh() {
    known = (await get("hosts")).hosts;
  },
  all: () => known,
  areOfHub: () => known.every((host) => host.capacity !== undefined),
  areSeveral: () => known.length > 1,
  /** @param {string} name */
  named: (name) => known.find((host) => host.name === name),
};

/** @param {Host | undefined} host */
export const takesRepairs = (host) => ["ask", "unrestricted"].includes(host?.max_posture ?? "");

/**
 * Fields for a host and a folder. They begin with the place that was used last.
 * @param {(event: Event) => void} onChange
 */
export function placeFields(onChange) {
  const last = JSON.parse(sessionStorage.getItem("place") ?? "{}");
  const names = known.filter((host) => host.online && !host.draining).map(({ name }) => name);
  const host = h("select", {}, ...names.map((name) => h("option", { selected: name === last.host }, name)));
  const folder = h("input", {
    type: "text",
    list: "folders",
    required: true,
    spellcheck: "false",
    autocapitalize: "off",
  });
  const allowed = h("datalist", { id: "folders" });
  const read = () => ({ host: host.value, cwd: folder.value.trim() });
  const hostChanged = () => {
    const folders = hosts.named(host.value)?.allow ?? [];
    fill(
      allowed,
      folders.map((value) => h("option", { value })),
    );
    folder.value = host.value === last.host ? last.cwd : (folders[0] ?? "");
  };
  hostChanged();
  host.addEventListener("change", hostChanged);
  const node = h("div", { class: "row" }, hosts.areSeveral() && field("Host", host), field("Folder", folder), allowed);
  node.addEventListener("change", onChange);
  return { node, read, remember: () => sessionStorage.setItem("place", JSON.stringify(read())) };
}
