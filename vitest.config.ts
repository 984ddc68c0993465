import { defineConfig } from "vitest/config";

/** Tests that replace modules, or load an engine of their own, each need their own process. The others share one. */
const ISOLATED = ["test/**/*.isolated.test.ts"];
/** Tests that wait on time limits, sandboxes, peers or the simulator, or that train many runs. */
const SLOW = ["test/**/*.slow.test.ts"];

export default defineConfig({
  // Node 20 has no `using`.
  oxc: { target: "es2022" },
  test: {
    projects: [
      {
        extends: true,
        test: { name: "quick", include: ["test/**/*.test.ts"], exclude: [...SLOW, ...ISOLATED], isolate: false },
      },
      { extends: true, test: { name: "quick-isolated", include: ISOLATED } },
      { extends: true, test: { name: "slow", include: SLOW } },
    ],
    globalSetup: "test/support/setup.mjs",
    maxWorkers: 2,
    // OpenMP threads that share cores with another process are many times slower. The parity tests ask for two.
    env: { OMP_NUM_THREADS: "1", OMP_WAIT_POLICY: "passive" },
    testTimeout: 120_000,
    execArgv: ["--expose-gc"],
    restoreMocks: true,
    unstubEnvs: true,
  },
});
