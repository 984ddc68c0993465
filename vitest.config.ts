import { defineConfig } from "vitest/config";

export default defineConfig({
  // Node 20 has no `using`.
  oxc: { target: "es2022" },
  test: {
    include: ["test/*.test.ts"],
    globalSetup: "test/support/setup.ts",
    // OpenMP threads that share cores with another process are many times slower.
    fileParallelism: false,
    testTimeout: 120_000,
    execArgv: ["--expose-gc"],
  },
});
