const assert = require("node:assert/strict");
const { api, browse, button, menu, open, say, shootAll } = require("./harness.cjs");

async function start(id, text, more = {}) {
  await api("sessions", { id, cwd: ".", posture: "ask", ...more });
  if (text) await api(`sessions/${id}/prompts`, { text });
}

/** Two clicks on one spot. The page's own clock parts them, so a slow machine cannot. */
async function clickTwice(target) {
  await target.click({ trial: true });
  await target.evaluate(async (node) => {
    const { x, y } = node.getBoundingClientRect();
    const [pause, click] = [
      new Promise((resolve) => setTimeout(resolve, 400)),
      () => document.elementFromPoint(x + 9, y + 9).click(),
    ];
    click();
    await pause;
    click();
  });
}

browse(async (page, context) => {
  const [dialog, group] = [page.getByRole("dialog"), (name) => page.getByRole("region", { name, exact: true })];
  await page.getByText("Nothing has run yet").waitFor();
  await shootAll(page, "empty");

  await button(page, "Run a build").click();
  await page.getByText(/needs a git repository, and .* is not in one/).waitFor();
  await page.keyboard.press("Escape");
  await dialog.waitFor({ state: "detached" });

  // The reply to the first try is lost.
  await page.route("**/v1/sessions", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await page.getByRole("textbox", { name: "First message" }).fill("approvals 2");
  await page.getByLabel("Posture").selectOption("Write");
  await button(page, "Start").click();
  await page.locator("#toast", { hasText: "cannot be reached" }).waitFor();
  await page.getByLabel("Posture").selectOption("Ask");
  await button(page, "Start").click();
  await button(page, "Accept").waitFor();
  const first = page.url().split("#")[1];
  assert.equal((await api(`sessions/${first}`)).posture, "ask");

  await clickTwice(button(page, "Accept"));
  await page.getByText("Accepted", { exact: true }).waitFor();
  await button(page, "Accept").click({ trial: true });
  assert.equal(await page.getByText("Accepted", { exact: true }).count(), 1);
  await button(page, "Accept").click();
  for (const text of ["wait", "wait 2", "withdrawn"]) await say(page, text);
  await page.locator(".queue .prompt", { hasText: "withdrawn" }).waitFor();
  await page.locator(".flow:not(.queue) > .prompt", { hasText: "wait" }).waitFor();
  await clickTwice(button(page, "Withdraw").last());
  await page.getByText("Cancelled before it was sent").waitFor();
  assert.equal((await api(`sessions/${first}`)).queued, 1);
  await clickTwice(button(page, "Stop"));
  await page.getByText("Interrupted", { exact: true }).waitFor();
  await page.locator(".flow:not(.queue) > .prompt", { hasText: "wait 2" }).waitFor();
  await button(page, "Stop").click({ trial: true });
  assert.equal(await page.getByText("Interrupted", { exact: true }).count(), 1);
  await button(page, "Stop").click();
  await button(page, "Send").waitFor();

  // The screen is left and opened again while a prompt is on its way.
  const box = page.getByRole("textbox", { name: "Message", exact: true });
  let hold;
  const held = new Promise((resolve) => (hold = resolve));
  await page.route("**/prompts", hold, { times: 1 });
  await box.fill("once");
  await box.press("Enter");
  const route = await held;
  await open(page, "Overview");
  await group("Finished").waitFor();
  await page.goBack();
  await box.waitFor();
  await route.continue();
  await page.locator(".speech", { hasText: "once" }).waitFor();
  assert.equal(await box.inputValue(), "");

  await start("ancient", "the walrus ticket");
  await open(page, /walrus/);
  await menu(page, "Forget…");
  await dialog.getByRole("heading", { name: "Forget “the walrus ticket”?" }).waitFor();
  await page.goBack();
  await dialog.waitFor({ state: "detached" });

  await start("broken", "die");
  while (!(await api("sessions/broken")).last_turn) await page.waitForTimeout(50);
  await page.keyboard.press("Alt+Shift+O");
  await group("Failed")
    .locator("li")
    .getByText(/^(Failed|Lost in a crash)$/)
    .waitFor();
  await group("Failed").getByText("just now").waitFor();
  for (let count = 0; count < 95; count++) await start(`done-${count}`, `ticket ${count}`);
  for (let count = 0; count < 53; count++)
    await start(`asks-${count}`, "approvals 1", { title: `Task \u200f${count}` });
  await start("works", "wait");
  await group("Working").getByText("Running").waitFor();
  for (const show of [() => {}, () => page.reload()]) {
    await show();
    await page.waitForFunction(
      () => document.title.startsWith("(53)") && document.querySelectorAll(".ask").length === 53,
    );
  }
  await page
    .getByRole("region", { name: /Task ⟨U\+200F⟩52$/ })
    .getByText("workspace · codex")
    .waitFor();
  await shootAll(page, "crowded");
  await clickTwice(button(page, "Accept").first());
  await page.waitForFunction(() => !document.title.startsWith("(53)"));
  await button(page, "Accept").first().click({ trial: true });
  assert.equal((await api("approvals?limit=200")).approvals.length, 52);

  await group("Finished").getByText(/^Task/).waitFor();
  await page.waitForTimeout(1000);
  const asked = [];
  // A row fetches its own last events once.
  page.on("request", (request) => request.url().includes("before=end") || asked.push(request.url()));
  await page.waitForTimeout(5000);
  assert.deepEqual(asked, []);

  await page.keyboard.press("Control+k");
  await page.getByRole("combobox", { name: "Command" }).fill("walrus");
  await dialog.getByRole("option", { name: /the walrus ticket/ }).waitFor();
  await page.keyboard.press("Escape");
  await open(page, "All sessions");
  await button(page, "Show more").click();
  await page.locator(".rows li").nth(59).waitFor();
  await shootAll(page, "search");
  await page.getByRole("searchbox").fill("walrus");
  await page.locator(".rows li").nth(1).waitFor({ state: "detached" });
  await page.reload();
  await page.setViewportSize({ width: 375, height: 720 });
  await page.getByRole("link", { name: "the walrus ticket" }).click();
  await page.getByRole("link", { name: "52 need you" }).click();

  await page.setViewportSize({ width: 1180, height: 800 });
  await context.grantPermissions(["notifications"]);
  await button(page, "Preferences").click();
  await page.getByLabel("Notify me").check();
  await page.waitForFunction(() => localStorage.getItem("notify") !== null);
  await page.evaluate(() => (document.hasFocus = () => false));
  await start("late", "approvals 1", { title: "A late one" });
  const raised = () =>
    page.evaluate(async () =>
      (await (await navigator.serviceWorker.ready).getNotifications()).map(({ title }) => title),
    );
  for (let tries = 0; tries < 300 && (await raised()).length === 0; tries++) await page.waitForTimeout(100);
  assert.deepEqual(await raised(), ["A late one"]);
});
