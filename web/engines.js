// What to do about an engine that is missing, logged out or out of quota.

import { get, patch, post } from "./api.js";
import { button, h } from "./dom.js";
import { hosts, takesRepairs } from "./hosts.js";

/**
 * @param {string} host
 * @param {string} name
 * @param {Cause} problem
 * @param {() => Promise<void>} [recheck]
 */
export function engineHelp(host, name, problem, recheck) {
  const engine = hosts.named(host)?.engines.find(({ engine }) => engine === name);
  const isMissing = problem.code === "engine_missing";
  const command = isMissing ? engine?.install_command : problem.code === "logged_out" ? engine?.login_command : null;
  const mayInstall = isMissing && takesRepairs(hosts.named(host));
  const install = async () => {
    await post(`engines/${encodeURIComponent(name)}/install`, { command, host });
    await recheck?.();
  };
  const advice = mayInstall ? "This command installs it:" : "Run this in a terminal on the server's machine:";
  return h(
    "section",
    { class: "card help", role: "status" },
    h("p", {}, command ? `${name} is ${isMissing ? "not installed" : "logged out"}. ${advice}` : problem.message),
    command && h("pre", { tabindex: 0 }, command),
    h(
      "div",
      { class: "actions" },
      command && mayInstall && button("Run this command", install, "primary"),
      recheck && button("Re-check", recheck),
    ),
  );
}

/**
 * @param {Summary} session
 * @param {Cause} cause
 */
export function holdCard({ id, host, engine }, cause) {
  const card = engineHelp(host, engine, cause);
  const double = async () => {
    /** @type {Summary} */
    const { budget = {} } = await get(`sessions/${id}`);
    const limits = Object.entries(budget).map(([name, limit]) => [name, 2 * limit]);
    await patch(`sessions/${id}`, { budget: Object.fromEntries(limits) });
  };
  card.lastElementChild?.append(
    cause.code === "budget_spent"
      ? button("Double the budget", double, "primary")
      : button("Run the queue", () => post(`sessions/${id}/proceed`), "primary"),
  );
  return card;
}
