const js = require("@eslint/js");
const typescript = require("typescript-eslint");

module.exports = [
  { ignores: ["**/dist", "**/*.cjs", "clients/typescript/src/types.ts"] },
  js.configs.recommended,
  ...typescript.configs.strict,
];
