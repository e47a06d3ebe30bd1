// The composers of a repair. Each shows what would be launched, and starts it only when told to.

import { get, post, startRepair } from "./api.js";
import { attempt, button, choice, dialog, facts, field, fill, h, messageOf } from "./dom.js";
import { engineHelp } from "./engines.js";
import { hosts, placeFields } from "./hosts.js";
import { panel } from "./panel.js";

/** @type {Record<string, string>} */
export const PROVIDERS = { codex: "Codex", claude: "Claude Code", opencode: "OpenCode" };
export const CAUSES = {
  build: "Fix a failed build",
  request: "Make a change on request",
  conflicts: "Resolve merge conflicts",
  ci: "Fix a failed CI run",
};
const TYPING_MS = 600;

/** @param {Profile} profile */
export const buildLine = (profile) => profile.steps.map(({ command }) => command.join(" ")).join(" && ");

/**
 * @param {keyof typeof CAUSES} cause
 * @param {{engine?: string, profile?: string, failure?: string}} known
 */
export function composeRepair(cause, known = {}) {
  const place = placeFields(() => attempt(load));
  const engine = h("select", {}, ...Object.entries(PROVIDERS).map(([value, name]) => h("option", { value }, name)));
  const profile = h("select");
  const attempts = h("input", { type: "number", min: 1, max: 10, value: 1 });
  const [autoApprove, interactive, worktree] = [1, 2, 3].map(() => h("input", { type: "checkbox" }));
  const request = h("textarea", { rows: 4 });
  const run = h("input", { type: "text", inputmode: "numeric" });
  const review = h("div", { class: "review", "aria-live": "polite" });
  const start = button("Start the repair", launch, "primary");
  const settings = h(
    "div",
    {},
    cause === "request" && field("Request", request),
    cause === "ci" && field("The id of the GitHub Actions run", run),
    h("div", { class: "row" }, field("Provider", engine), field("Build", profile), field("Attempts", attempts)),
    h(
      "div",
      { class: "row" },
      choice(autoApprove, "Auto-approve"),
      choice(interactive, "Let the agent ask me"),
      cause !== "conflicts" && choice(worktree, "In a worktree"),
    ),
  );
  const node = dialog(CAUSES[cause], place.node, settings, review, h("div", { class: "actions" }, start));
  /** Only the newest answer from the server is shown. */
  let version = 0;
  let typing = 0;
  /** The controls whose choice a repository's defaults must not replace. */
  const touched = new Set();

  const describe = () => ({
    ...place.read(),
    engine: engine.value,
    profile: profile.value || null,
    attempts: attempts.valueAsNumber,
    auto_approve: autoApprove.checked,
    interactive: interactive.checked,
    worktree: worktree.checked || null,
    ...{
      build: {},
      request: { request: request.value },
      conflicts: { conflicts: true },
      ci: { ci_run: run.value.trim() },
    }[cause],
  });

  function outdate() {
    clearTimeout(typing);
    start.disabled = true;
    return ++version;
  }

  async function load() {
    const asked = place.read();
    outdate();
    review.replaceChildren();
    /** @type {Repository} */
    const repository = await get("repository", asked);
    if (JSON.stringify(asked) !== JSON.stringify(place.read())) return;
    const wanted = touched.has(profile) ? profile.value : known.profile;
    const options = repository.profiles.map(({ name }) => h("option", { selected: name === wanted }, name));
    fill(profile, options.length > 0 ? options : [h("option", { value: "" }, "None")]);
    if (!touched.has(engine)) engine.value = known.engine ?? repository.engine;
    if (!touched.has(autoApprove)) autoApprove.checked = repository.auto_approve;
    await check();
  }

  async function check() {
    const own = outdate();
    if ((cause === "request" && request.value.trim() === "") || (cause === "ci" && run.value.trim() === ""))
      return void review.replaceChildren();
    /** @type {Plan | string} */
    const plan = await post("repair-plans", describe()).catch(messageOf);
    if (own !== version) return;
    if (typeof plan === "string") return void review.replaceChildren(h("p", { class: "note bad" }, plan));
    const { profile: build, problem } = plan;
    const shown = facts([
      ["Repository", plan.repository],
      ["Working folder", plan.folder],
      ["Build", build ? buildLine(build) : "None, so the outcome will be unverified"],
      ["Failed stage", known.failure],
      ["Provider", PROVIDERS[plan.engine]],
      ["Model", plan.model],
      ["Auto-approve", `${plan.auto_approve ? "On" : "Off"}: ${plan.auto_approve_means}`],
      ["Note", plan.notes.join(" ")],
    ]);
    fill(review, [
      shown,
      problem && engineHelp(place.read().host, plan.engine, problem, () => hosts.refresh().then(check)),
    ]);
    start.disabled = problem !== null;
  }

  async function launch() {
    if (panel.isRunning()) throw new Error("This tab is following another repair. Let it finish, or cancel it.");
    const id = await startRepair(describe());
    place.remember();
    node.close();
    panel.show({ id });
  }

  settings.addEventListener("input", ({ target }) => {
    touched.add(target);
    outdate();
    typing = setTimeout(check, target === request || target === run ? TYPING_MS : 0);
  });
  node.classList.add("wide");
  node.addEventListener("close", outdate);
  (cause === "request" ? request : cause === "ci" ? run : engine).focus();
  attempt(load);
}
