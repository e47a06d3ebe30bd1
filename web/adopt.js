// The dialog that goes on with one of an engine's own conversations.

import { get, pause, post } from "./api.js";
import { postureField } from "./choices.js";
import { dialog } from "./dialogs.js";
import { attempt, button, field, fill, h, note } from "./dom.js";
import { ifStillHere, links } from "./router.js";
import { store } from "./store.js";
import { ago, dotted, visible } from "./wording.js";

const SHOWN = 30;
const TYPING_MS = 300;

/** @param {{host: string, engine: string}} place */
export function adopt(place) {
  const [q, list] = [h("input", { type: "search" }), h("div", { class: "threads" }, note("Looking…"))];
  const posture = postureField("read-local");

  /** @param {Schemas["EngineThread"]} thread */
  function row({ handle, title, cwd, updated, session }) {
    const open = async () => {
      const go = ifStillHere();
      go(
        links.session(
          session ?? (await post("sessions", { ...place, cwd, adopt: handle, posture: posture.read() })).id,
        ),
      );
    };
    const node = button(visible(title) || handle, open, "quiet");
    node.append(h("small", {}, dotted(visible(cwd), ago(updated), session && "already a session")));
    return node;
  }

  async function search(delay = 0) {
    const words = q.value;
    await pause(delay);
    if (words !== q.value) return;
    const query = { host: place.host, q: words.trim(), limit: SHOWN };
    const { threads } = await get(`engines/${encodeURIComponent(place.engine)}/threads`, query);
    if (words === q.value)
      fill(
        list,
        threads.length > 0 ? threads.map(row) : [note("There is none in the folders that this server allows.")],
      );
  }

  posture.offer(store.engineOf(place));
  q.addEventListener("input", () => attempt(() => search(TYPING_MS)));
  dialog(
    `Conversations of ${place.engine}`,
    h("div", { class: "row" }, field("Search", q), posture.node),
    list,
  ).classList.add("wide");
  q.focus();
  attempt(search);
}
