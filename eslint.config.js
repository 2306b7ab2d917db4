import js from "@eslint/js";
import globals from "globals";

const htmlSinks = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
  property,
  message: "Build nodes with h(), so that text stays text.",
}));

const ownRounding = { property: "toFixed", message: "Use fixed(), which rounds as Python does." };

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-restricted-properties": ["error", ...htmlSinks, ownRounding],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
];
