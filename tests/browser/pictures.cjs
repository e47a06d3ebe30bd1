// The README's pictures.

const assert = require("node:assert/strict");
const { browse, button, open, shoot } = require("./harness.cjs");

/** A picture should not show the scratch folder. */
async function picture(page, name) {
  await page.evaluate((folder) => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) texts.currentNode.data = texts.currentNode.data.replace(folder, "~/workspace");
    for (const box of document.querySelectorAll("input")) box.value = box.value.replace(folder, "~/workspace");
  }, process.cwd());
  await shoot(page, name);
}

browse(async (page) => {
  await page.setViewportSize({ width: 1180, height: 1020 });
  await button(page, "Accept").click({ trial: true });
  await page.getByText(/2 files/).waitFor();
  assert.equal(await page.locator(".ask").count(), 1);
  await picture(page, "readme-overview");

  await page.setViewportSize({ width: 1180, height: 680 });
  await open(page, /Back off/);
  await page.getByRole("link", { name: "Review this turn" }).click();
  await button(page.locator(".file-diff").first(), "Comment on line 12").click();
  await page.getByRole("textbox").fill("Cap this at a minute.");
  await picture(page, "readme-review");
});
