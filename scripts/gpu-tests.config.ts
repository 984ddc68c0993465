/** Vitest's settings for `npm run gpu`. Its tests use no ranks, so nothing waits for the collectives to compile. */
import { defineConfig } from "vitest/config";
import type { Reporter } from "vitest/node";
import usual from "../vitest.config.js";

/** Vitest keeps the errors for its summary, which a stage that runs out of time never prints. */
const failuresAtOnce: Reporter = {
  onTestCaseResult(test) {
    for (const error of test.result().errors ?? [])
      console.error(`FAIL ${test.fullName}\n${error.stack ?? error.message}`);
  },
};

const { projects: _, globalSetup: __, ...shared } = usual.test ?? {};
export default defineConfig({ ...usual, test: { ...shared, reporters: ["verbose", failuresAtOnce] } });
