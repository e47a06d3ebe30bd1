// Gets the token: from the printed link, from another tab, or from the person.

import { Refusal, request } from "./api.js";
import { token } from "./credentials.js";
import { choice, field, h } from "./dom.js";
import { messageOf } from "./wording.js";

/** A token is tried before it replaces one that works. @param {string} given The token, or a link that has it. */
async function check(given) {
  const candidate = new URLSearchParams(given.trim().split("#")[1]).get("token") ?? given.trim();
  const refused = new Error("The server refused the token.");
  if (!/^[!-~]+$/.test(candidate)) throw refused;
  await request("hosts", { headers: { Authorization: `Bearer ${candidate}` } }).catch((error) => {
    if (error instanceof Refusal && error.status === 401) throw refused;
    // While the server is in trouble, any token is better than none.
    if (token.get()) throw error;
  });
  return candidate;
}

/** Takes a token out of the address, so that it is neither shown nor bookmarked. It fails if that is a bad one. */
export async function takeToken() {
  const { hash } = location;
  if (!hash.startsWith("#token=")) return;
  history.replaceState(null, "", location.pathname);
  token.set(await check(hash));
}

/**
 * Has the tabs of this browser pass the token on, and sign out together.
 * @param {() => void} onChange
 */
export function shareToken(onChange) {
  const tabs = new BroadcastChannel("token");
  tabs.addEventListener("message", ({ data }) => {
    if (data.wants && token.get()) tabs.postMessage({ gives: token.get() });
    if (data.gives && !token.get()) token.set(data.gives);
    else if (data.signsOut) token.clear();
    else return;
    onChange();
  });
  if (!token.get()) tabs.postMessage({ wants: true });
}

export const signOut = () => new BroadcastChannel("token").postMessage({ signsOut: true });

/**
 * @param {string} problem
 * @param {() => void} onSignedIn
 */
export function signInForm(problem, onSignedIn) {
  const given = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const [stays, complaint] = [h("input", { type: "checkbox" }), h("p", { class: "bad", role: "alert" }, problem)];
  const form = h(
    "form",
    { class: "card sign-in" },
    h("h1", { class: "brand" }, h("img", { src: "icon.svg", alt: "" }), "turnwire"),
    h("p", {}, "Paste the link that the server printed as it started, or its token."),
    field("Link or token", given),
    h(
      "small",
      {},
      "The token is the server's TURNWIRE_TOKEN, or else in the file “token” in its data folder, such as ~/.local/share/turnwire.",
    ),
    choice(stays, "Stay signed in", "Only on a device of your own."),
    complaint,
    h("button", { class: "primary" }, "Continue"),
  );
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    try {
      token.set(await check(given.value), stays.checked);
      onSignedIn();
    } catch (error) {
      complaint.textContent = messageOf(error);
    }
  });
  return h("main", { class: "blank" }, form);
}
