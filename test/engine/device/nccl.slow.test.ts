/** NCCL refuses two ranks on one GPU, so this is a group of one rank. */
import { expect, it } from "vitest";
import { finished, loadCollectives } from "../../../src/engine/distributed/collectives.js";
import { ops, tensor } from "../../../src/engine/tensor/tensor.js";
import { silent } from "../../../src/util/events.js";
import { engine, testOwner } from "../../support/models.js";
import { freePort } from "../../support/ranks.js";

it.runIf(engine.device !== "cpu")(
  "joins NCCL, sums a tensor on the GPU, and leaves",
  { timeout: 300_000 },
  async () => {
    const native = await loadCollectives(engine, silent);
    const done = (poll) => finished(poll, AbortSignal.timeout(60_000));
    await done(native.openStore("127.0.0.1", await freePort(), true, 60_000, "127.0.0.1"));
    await done(native.joinGloo("gloo", 0, 1, "127.0.0.1"));
    await done(native.joinNccl("nccl", engine.device));
    const values = testOwner().keep(() => tensor([1, 2, 3], "float32", engine.device));
    ops("grpo_ma_ranks::start_sum", values);
    await done(native.pollSum);
    expect(values.numbers()).toEqual([1, 2, 3]);
    native.leave(true);
  },
);
