// The main way through the page, for a second browser.

const { browse, button, speech } = require("./harness.cjs");

browse(async (page) => {
  await page.getByLabel("Posture").selectOption("Ask");
  await page
    .getByRole("textbox", { name: "First message" })
    .fill("run-escalated: echo text > made\nsay: It is **made**.");
  await button(page, "Start").click();
  await button(page, "Accept").click();
  await speech(page, "It is").locator("strong").waitFor();
  await page.getByRole("link", { name: "Review this turn" }).click();
  await page.locator(".line.added", { hasText: "text" }).waitFor();
});
