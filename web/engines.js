// What to do about an engine that is missing, logged out or out of quota.

import { get, patch, post } from "./api.js";
import { actions, button, h } from "./dom.js";
import { allowsAsk } from "./hosts.js";
import { logIn } from "./login.js";
import { store } from "./store.js";
import { worded } from "./wording.js";

/** The failures that a person can mend with the help below. */
export const MENDABLE = ["engine_missing", "logged_out", "unauthorized"];

/**
 * @param {{host: string, engine: string}} place
 * @param {Cause} problem
 * @param {() => unknown} [onChange] Told when it may be mended.
 */
export function engineHelp({ host, engine: name }, problem, onChange) {
  const [engine, isTrusted] = [store.engineOf({ host, engine: name }), allowsAsk(store.host(host))];
  const isMissing = problem.code === "engine_missing";
  const command = isMissing ? engine?.install_command : MENDABLE.includes(problem.code) && engine?.login_command;
  const recheck = () => store.readHosts().then(onChange);
  const install = () => post(`engines/${encodeURIComponent(name)}/install`, { command, host }).then(recheck);
  const [mayInstall, mayLogIn] = [
    isMissing && isTrusted,
    !isMissing && isTrusted && engine?.abilities.includes("login"),
  ];
  const advice = mayInstall
    ? "This command installs it:"
    : `${mayLogIn ? "Sign in here, or run" : "Run"} this in a terminal on the server's machine:`;
  return h(
    "div",
    { class: "card help", role: "status" },
    h(
      "p",
      {},
      command ? `${name} is ${isMissing ? "not installed" : "logged out"}. ${advice}` : worded(problem.message),
    ),
    command && h("pre", { tabindex: 0 }, command),
    actions(
      command && mayInstall && button("Run this command", install, "primary"),
      command && mayLogIn && button("Sign in…", () => logIn({ host, engine: name }, onChange), "primary"),
      command && (isMissing || onChange) && button("Re-check", recheck),
    ),
  );
}

/**
 * @param {Summary} session
 * @param {Cause} cause
 */
export function holdCard(session, cause) {
  const [card, path] = [engineHelp(session, cause), `sessions/${session.id}`];
  const double = async () => {
    /** @type {Summary} */
    const { budget = {} } = await get(path);
    const limits = Object.entries(budget).map(([name, limit]) => [name, 2 * limit]);
    await patch(path, { budget: Object.fromEntries(limits) });
  };
  card.lastElementChild?.append(
    cause.code === "budget_spent"
      ? button("Double the budget", double, "primary")
      : button("Run the queue", () => post(`${path}/proceed`)),
  );
  return card;
}
