import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", "crates/gateway/console/uplot/"] },
  js.configs.recommended,
  { files: ["crates/gateway/console/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["crates/cli/tests/**/*.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
