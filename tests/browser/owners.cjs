// A project with no build that can be detected, and an agent that edits a file and then waits.

const assert = require("node:assert/strict");
const { existsSync, rmSync } = require("node:fs");
const { api, browse, button, cue, open, shoot } = require("./harness.cjs");

browse(async (page, context) => {
  const startIn = async (tab, request, keeps) => {
    const dialog = tab.getByRole("dialog");
    await button(tab, "New session").waitFor();
    await tab.keyboard.press("Control+k");
    await tab.getByRole("combobox", { name: "Command" }).fill("on request");
    await tab.keyboard.press("Enter");
    await dialog.getByRole("textbox", { name: "Request" }).fill(request);
    await dialog.getByLabel("Or a command of your own").fill("test -e wanted");
    await dialog.getByLabel("Keep it running").setChecked(keeps);
    await dialog.getByText(keeps ? "Leaves it running" : "Cancels it").waitFor();
    await button(dialog, "Start the repair").click();
    await tab.locator(".log", { hasText: "sleep 300" }).waitFor();
    while (!existsSync("edited")) await tab.waitForTimeout(50);
  };
  const startAndClose = async (request, keeps) => {
    await open(page, "Overview");
    const tab = await context.newPage();
    await tab.goto(process.env.URL);
    await startIn(tab, request, keeps);
    await tab.close();
    // A tab that shows a repair keeps it alive, so this one stays away for longer than the server's grace.
    await page.waitForTimeout(keeps ? 6000 : 0);
    while (!keeps && (await api("sessions")).sessions[0].status !== "idle") await page.waitForTimeout(200);
    await open(page, request);
  };

  await button(page, "Run a build").click();
  await page.getByText("No build was detected").waitFor();
  await page.getByLabel("Or a command of your own").fill("echo begun; sleep 200");
  await button(page, "Run the build").click();
  await page.locator(".log", { hasText: /^begun/m }).waitFor();
  await page.keyboard.press("Escape");
  await page.getByText("Closing cancels the build.").waitFor();
  assert.equal((await api("sessions")).sessions[0].status, "running");
  await button(page, "Close anyway").click();
  await page.getByRole("region", { name: "Finished" }).getByText("Cancelled").waitFor();

  await startAndClose("Left alone", false);
  await page.getByText(/stopped because the page or client that started it was closed/).waitFor();
  rmSync("edited");

  await startAndClose("Kept running", true);
  await button(page, "Cancel the repair").click();
  await page.getByText(/stopped on request/).waitFor();
  rmSync("edited");

  await startIn(page, "Killed", false);
  await page.goto(await cue("kill the server"));
  await open(page, "Killed");
  await page.getByRole("heading", { name: "Unverified: the repair died" }).waitFor();
  await shoot(page, "died");
  await button(page, "Undo…").click();
  await page.getByRole("dialog").getByText("edited", { exact: true }).waitFor();
  await button(page, "Undo").click();
  await button(page, "Force the undo").click();
  await page.getByRole("heading", { name: "Undone" }).waitFor();
  assert(!existsSync("edited"));
  assert.doesNotMatch(await page.locator(".verdict").innerText(), /--force|turnwire/);
});
