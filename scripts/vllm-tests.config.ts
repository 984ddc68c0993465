/** Vitest's settings for `npm run check:vllm`, whose cases start a real server and so belong to no suite. */
import { defineConfig } from "vitest/config";
import usual from "../vitest.config.js";

const { projects: _, ...shared } = usual.test ?? {};
export default defineConfig({
  ...usual,
  test: { ...shared, include: ["test/rollout/vllm.check.ts"], reporters: ["verbose"], testTimeout: 900_000 },
});
