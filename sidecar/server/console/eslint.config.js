import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";

export default defineConfig(js.configs.recommended, {
  languageOptions: { globals: globals.browser },
  rules: {
    eqeqeq: "error",
    "no-shadow": "error",
    "prefer-const": "error",
    // The page shows text from messages and documents, which must never be read as markup.
    "no-restricted-properties": [
      "error",
      { property: "innerHTML" },
      { property: "outerHTML" },
      { property: "insertAdjacentHTML" },
    ],
  },
});
