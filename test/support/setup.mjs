import { loadCollectives } from "../../dist/engine/distributed/collectives.js";
import { startEngine } from "../../dist/engine/runtime/engine.js";

/** Fetches and builds the engine once, outside any test's time limit. */
export default async function setup() {
  const notify = (event) => event.message && console.error(event.message);
  await loadCollectives(
    await startEngine({ device: process.env.GRPO_MA_TEST_DEVICE ?? "cpu", dtype: "auto" }, notify),
    notify,
  );
}
