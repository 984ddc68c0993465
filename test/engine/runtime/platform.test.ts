import { expect, it } from "vitest";
import { platformOf } from "../../../src/engine/runtime/platform.js";
import { engine } from "../../support/models.js";

const promised = process.env.GRPO_MA_TEST_PLATFORM;

// The kernels' tests skip where there are no kernels, so a run on another platform could pass without them.
it.runIf(promised)("runs on the promised platform, with its kernels", () => {
  expect([platformOf().name, engine.kernels]).toEqual([promised, true]);
});
