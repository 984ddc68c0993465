/** Vitest's settings for `npm run gpu`. Only the test of NCCL waits for the collectives to compile. */
import { availableParallelism } from "node:os";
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
export default defineConfig({
  ...usual,
  test: { ...shared, maxWorkers: availableParallelism(), reporters: ["default", failuresAtOnce] },
});
