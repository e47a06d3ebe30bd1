// A hub with two hosts that each have an open ask, and one that is away.

const { browse, button, say, shoot } = require("./harness.cjs");

browse(async (page) => {
  await page.getByText("Hosts: 2 of 3 online").waitFor();
  await page.locator(".hosts li", { hasText: "athens" }).getByText("1 of 64 at work · gpu=<b>").waitFor();
  await page.locator(".hosts li", { hasText: "cusco" }).getByText("Away").waitFor();

  await page.getByRole("link", { name: /still readable/ }).click();
  await page.locator(".flow").getByText("still readable").last().waitFor();
  await say(page, "for later");
  await page.getByText("The host cusco is away. 1 prompt waits for it.").waitFor();
  await shoot(page, "hosts");

  for (const host of ["athens", "bergen"]) {
    const ask = page.locator(".inbox a", { hasText: host });
    await ask.click();
    await page.locator("header").getByText(host).waitFor();
    await page.getByRole("button", { name: /^Accept$|^Allow$/ }).click();
    await ask.waitFor({ state: "detached" });
  }

  await button(page, "New session").first().click();
  await page.getByRole("combobox", { name: "Host" }).selectOption("bergen");
  await page.getByRole("dialog").locator("button.primary").click();
  await page.getByRole("heading", { name: "New session", level: 1 }).waitFor();
  await say(page, "made here");
});
