import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";

export default defineConfig([
  // The ten classic scripts share one scope, and are no modules.
  globalIgnores([".venv*/", "**/trialruns/", "src/trialrun/_web/scripts/"]),
  {
    extends: [js.configs.recommended],
    languageOptions: { sourceType: "module", globals: globals.browser },
  },
]);
