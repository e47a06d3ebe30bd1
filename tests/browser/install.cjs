// The real npm, with a registry on loopback that has one package.

const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const { createServer } = require("node:http");
const { browse, button, open } = require("./harness.cjs");

browse(async (page) => {
  const about = { name: "opencode-ai", version: "1.19.5", bin: { opencode: "opencode" } };
  fs.mkdirSync("package");
  fs.writeFileSync("package/package.json", JSON.stringify(about));
  fs.writeFileSync("package/opencode", "#!/bin/sh\necho 1.19.5\n");
  let isDown = true;
  const registry = createServer(({ url }, reply) => {
    const versions = { [about.version]: { ...about, dist: { tarball: `${address}/packed` } } };
    if (url === "/packed") reply.end(execSync("tar cz package"));
    else if (url !== "/opencode-ai" || isDown) reply.writeHead(404).end("{}");
    else reply.end(JSON.stringify({ name: about.name, "dist-tags": { latest: about.version }, versions }));
  });
  await once(registry.listen(0, "127.0.0.1").unref(), "listening");
  const address = `http://127.0.0.1:${registry.address().port}`;
  fs.writeFileSync(
    `${process.env.HOME}/.npmrc`,
    `registry=${address}\nnoproxy=127.0.0.1\nupdate-notifier=false\naudit=false\n`,
  );

  const card = page.getByRole("region", { name: "opencode" });
  await open(page, "Engines");
  await button(card, "Run this command").click();
  await page.locator("#toast", { hasText: /npm/ }).waitFor();
  isDown = false;
  await button(card, "Run this command").click();
  await card.getByText("Installed", { exact: true }).waitFor();
  assert.equal(String(execSync(process.env.TURNWIRE_OPENCODE_BIN)), "1.19.5\n");
});
