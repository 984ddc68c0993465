import { defineConfig } from "vitest/config";

/** These replace modules, or load an engine of their own, so each needs its own process. The others share one. */
const ISOLATED = ["test/gpu/*.test.ts", "test/runtime/engine.test.ts"];

export default defineConfig({
  // Node 20 has no `using`.
  oxc: { target: "es2022" },
  test: {
    projects: [
      {
        extends: true,
        test: { name: "quick", include: ["test/**/*.test.ts"], exclude: ["test/slow/**", ...ISOLATED], isolate: false },
      },
      { extends: true, test: { name: "quick-isolated", include: ISOLATED } },
      { extends: true, test: { name: "slow", include: ["test/slow/*.test.ts"] } },
    ],
    globalSetup: "test/support/setup.ts",
    maxWorkers: 2,
    // OpenMP threads that share cores with another process are many times slower. The parity tests ask for two.
    env: { OMP_NUM_THREADS: "1", OMP_WAIT_POLICY: "passive" },
    testTimeout: 120_000,
    execArgv: ["--expose-gc"],
    restoreMocks: true,
    unstubEnvs: true,
  },
});
