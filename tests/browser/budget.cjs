const { browse, button } = require("./harness.cjs");

browse(async (page) => {
  await page.getByRole("region", { name: "Needs you" }).getByRole("link", { name: "Frugal" }).click();
  await page.getByText("Accepted by the rule for touch").waitFor();
  await button(page, "Double the budget").click();
  await page.locator(".speech", { hasText: "it went on" }).waitFor();
});
