const { browse, button } = require("./harness.cjs");

browse(async (page) => {
  await page.getByRole("link", { name: /Paint it/ }).click();
  await page.getByRole("checkbox", { name: /^red/ }).check();
  await page.getByRole("checkbox", { name: /^blue/ }).check();
  await page.getByLabel("Something else").fill("gold");
  await button(page, "Answer").click();
  await page.getByText("Answered: red, blue, gold").waitFor();
  await page.locator(".speech", { hasText: "gold" }).waitFor();
});
