/** A rank for test/engine/distributed/ranks.slow.test.ts: `rank.mjs [--nproc N] SCENE [ARGUMENT]`. It prints lines of JSON. */
import { setTimeout as sleep } from "node:timers/promises";
import { launch } from "../../dist/engine/distributed/launch.js";
import { joinRanks } from "../../dist/engine/distributed/ranks.js";
import { startEngine } from "../../dist/engine/runtime/engine.js";
import { bridge } from "../../dist/engine/tensor/bridge.js";
import { noGrad, Owner } from "../../dist/engine/tensor/scope.js";
import { op, tensor, zeros } from "../../dist/engine/tensor/tensor.js";

const args = process.argv.slice(2);
if (args[0] === "--nproc") process.exit(await launch(Number(args[1]), args.slice(2)));

const engine = await startEngine({ device: "cpu", dtype: "auto" }, () => {});
const limits = { timeoutSeconds: Number(process.env.TIMEOUT ?? 60), joinSeconds: Number(process.env.JOIN ?? 60) };
const say = (fields) => console.log(JSON.stringify({ rank: Number(process.env.RANK), ...fields }));
const owner = new Owner();

const scenes = {
  async collect(ranks) {
    const { rank } = ranks;
    const live = bridge().liveTensors();
    const values = await ranks.gather({ rank, odd: [Number.NaN, undefined], text: "é".repeat(rank * 1e6) });
    const inOrder = await Promise.all([ranks.gather(rank), ranks.gather(undefined), ranks.sum([])]);
    bridge().seed("cpu", rank);
    const tensors = owner.keep(() => [
      tensor([1, 2, 3, 4, 5, 6], "float32", "cpu")
        .mul(rank + 1)
        .reshape(2, 3)
        .permute(1, 0),
      zeros([0], "float32", "cpu"),
      op("rand", [99]).leaf(),
      zeros([2 ** 23 + 1], "float32", "cpu").add(rank),
      tensor([2 ** 40 + rank], "int64", "cpu"),
    ]);
    const before = tensors[2].numbers();
    await ranks.sum(tensors);
    const [small, , random, , whole] = tensors.map((each) => each.count < 1000 && each.numbers());
    const large = noGrad(() => [op("min", tensors[3]).item(), op("max", tensors[3]).item()]);
    const mismatch = await ranks.sum(owner.keep(() => [zeros([rank + 1], "float32", "cpu")])).catch((e) => e.message);
    owner[Symbol.dispose]();
    const leaked = bridge().liveTensors() - live;
    const got = values.map(({ rank, odd, text }) => [rank, odd.map(String), text.length]);
    say({ got, inOrder, small, before, random, large, whole, mismatch, leaked, memory: engine.memoryBudget });
    ranks[Symbol.dispose]();
    say({ again: await (await joinRanks(engine, limits, () => {})).gather(rank) });
  },

  /** The last rank works for longer than the timeout, in pieces, while the others wait. */
  async slow(ranks) {
    const [start, cpu] = [performance.now(), process.cpuUsage()];
    while (ranks.rank === ranks.size - 1 && performance.now() - start < 1500 * limits.timeoutSeconds) {
      block(200);
      await sleep(0);
    }
    await ranks.gather(0);
    const { user, system } = process.cpuUsage(cpu);
    say({ load: (user + system) / 1000 / (performance.now() - start) });
  },

  /** Collects until something goes wrong. The rank `stuck` blocks its main thread instead. */
  async forever(ranks, stuck) {
    for (const signal of ["SIGINT", "SIGTERM"]) {
      process.on(signal, () => {
        say({ signal });
        setTimeout(process.exit, 300, 7);
      });
    }
    say({ pid: process.pid, port: process.env.MASTER_PORT });
    if (ranks.rank === Number(stuck)) block(Infinity);
    const tensors = owner.keep(() => [zeros([9], "float32", "cpu")]);
    for (;;) await Promise.all([ranks.sum(tensors), sleep(50)]);
  },
};

function block(milliseconds) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
}

try {
  await scenes[args[0]](await joinRanks(engine, limits, () => {}), args[1]);
} catch (error) {
  say({ error: `${error.name}: ${error.message}` });
  process.exit(1);
}
