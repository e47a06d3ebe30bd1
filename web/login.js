// Signs an engine in, with its own flow.

import { get, post, remove } from "./api.js";
import { confirm, dialog } from "./dialogs.js";
import { actions, attempt, button, field, h, toast } from "./dom.js";
import { link } from "./markdown.js";

/**
 * @param {{host: string, engine: string}} place
 * @param {() => unknown} [onDone]
 */
export async function logIn({ host, engine }, onDone) {
  const path = `engines/${encodeURIComponent(engine)}/login`;
  // Only this flow works wherever the browser is.
  /** @type {Schemas["LoginDetail"]} */
  const { link: page, error } = await post(path, { host, flow: "device" });
  if (!page) throw new Error(error ?? "The login gave no link.");
  const code = h("input", { type: "password", autocomplete: "off" });
  const closed = new AbortController();

  /** @param {Schemas["LoginDetail"]} login */
  function show({ status, error }) {
    if (status === "failed") throw new Error(error);
    if (status === "waiting") return false;
    node.close();
    toast(`${engine} is signed in.`);
    onDone?.();
    return true;
  }

  async function finish() {
    const login = code.value ? post(`${path}/code`, { code: code.value }) : get(path, { host });
    code.value = "";
    if (!show(await login))
      throw new Error("The engine has not heard yet. Finish on its page, and try again in a moment.");
  }

  const node = dialog(
    `Sign ${engine} in`,
    h("p", {}, link(page.url, ["Open the sign-in page"]), page.code ? ", and type this code there:" : "."),
    page.code && h("p", { class: "login-code" }, page.code),
    page.gives_code && field("The code that the page gives you", code),
    actions(button("I have signed in", finish, "primary")),
  );
  addEventListener("focus", () => attempt(async () => show(await get(path, { host }))), { signal: closed.signal });
  node.addEventListener("close", () => {
    closed.abort();
    // This ends only a login that still waits.
    remove(`${path}?${new URLSearchParams({ host })}`).catch(() => {});
  });
}

/** @type {(place: {host: string, engine: string}, onDone: () => unknown) => void} */
export function logInAgain(place, onDone) {
  const loss = h("p", {}, "Its present login may end as the new one begins, even if you do not finish that.");
  confirm(`Sign ${place.engine} in again?`, [loss], "Go on", () => logIn(place, onDone));
}
