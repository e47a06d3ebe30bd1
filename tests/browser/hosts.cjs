// A hub with two hosts that each have an open ask, and one that is away.

const assert = require("node:assert/strict");
const { browse, button, cue, open, say, shoot } = require("./harness.cjs");

browse(async (page) => {
  await page.getByText("Hosts: 2 of 3 online").waitFor();
  await page.locator(".hosts li", { hasText: "athens" }).getByText("1 of 64 at work · gpu=<b>").waitFor();
  await page.locator(".hosts li", { hasText: "cusco" }).getByText("Away").waitFor();

  await open(page, /still readable/);
  await page.locator(".flow").getByText("still readable").last().waitFor();
  await say(page, "for later");
  await page.getByText("The host cusco is away. 1 prompt waits for it.").waitFor();
  // The text must come from the hub, as it would for another browser.
  await page.evaluate(() => localStorage.clear());
  await page.reload();
  await page.locator(".prompt", { hasText: "for later" }).waitFor();
  for (const name of ["Stop", "Session actions", "Go back…"]) assert(await button(page, name).isHidden(), name);
  await shoot(page, "hosts");
  await button(page, "Remove the host…").click();
  await button(page, "Remove").click();
  await page.getByText("Hosts: 2 of 2 online").waitFor();

  await page.keyboard.press("Alt+Shift+O");
  for (const host of ["athens", "bergen"]) {
    const ask = page.locator(".ask", { hasText: host });
    await button(ask, "Accept").click();
    await ask.waitFor({ state: "detached" });
  }

  await button(page, "New session").first().click();
  await page.getByRole("dialog").getByRole("combobox", { name: "Host" }).selectOption("bergen");
  await page.getByRole("dialog").locator("button.primary").click();
  await page.getByRole("heading", { name: "New session", level: 1 }).waitFor();
  await say(page, "made here");
  await page.locator(".speech", { hasText: "made here" }).waitFor();

  await cue("stop the hosts");
  await page.keyboard.press("Alt+Shift+O");
  await page.getByText("No host is online").waitFor();
  assert(await button(page, "Start").isDisabled());
  await cue("kill NATS");
  await page.getByText("Hosts: not known").waitFor();
  await page.getByText(/^The hub cannot reach NATS/).waitFor();
  await shoot(page, "no-nats");
  await cue("restart NATS");
  await page.getByText("Hosts: 0 of 2 online").waitFor();
});
