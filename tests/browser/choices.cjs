const { browse, button, open } = require("./harness.cjs");

browse(async (page) => {
  await open(page, /Paint it/);
  await page.getByRole("region", { name: "Transcript" }).waitFor();
  await page.getByRole("checkbox", { name: /^red/ }).check();
  await page.getByRole("checkbox", { name: /^blue/ }).check();
  await page.getByLabel("Something else").fill("gold");
  await button(page, "Answer").click();
  await page.locator(".ask dd", { hasText: "red, blue, gold" }).waitFor();
  await page.locator(".speech", { hasText: "gold" }).waitFor();
});
