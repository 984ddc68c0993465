import { spawn } from "node:child_process";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { expect, onTestFinished, test } from "vitest";
import { TensorBoardLog } from "../../dist/run/trackers/tensorboard.js";
import { range } from "../../dist/util/numbers.js";
import { scratch, supportFile } from "../support/files.js";
import { writeRun } from "../support/reports.js";

const PYTHON = process.env.GRPO_MA_PYTHON;

test.skipIf(!PYTHON)("TensorBoard reads each step once, also when it watches a run being resumed", async () => {
  const [run, long] = [writeRun(scratch(), {}, {}), `rewards/${"é".repeat(100)}/mean`];
  const log = new TensorBoardLog(run);
  log.add("eval", { step: 0, accuracy: 0.25 });
  log.add("train", { step: 1, loss: -1.5, kl: Number.NaN, entropy: null, [long]: 2 });
  log.add("train", { step: 2 ** 40, loss: 9 });

  const peer = spawn(PYTHON, [supportFile("scalars.py"), join(run, "tensorboard")]);
  onTestFinished(() => peer.stdin.end());
  const answers = createInterface(peer.stdout)[Symbol.asyncIterator]();
  const read = async () => {
    peer.stdin.write("\n");
    return JSON.parse((await answers.next()).value);
  };
  expect(await read()).toEqual({
    "eval/accuracy": [[0, 0.25]],
    "train/loss": JSON.parse(`[[1, -1.5], [${2 ** 40}, 9]]`),
    [`train/${long}`]: [[1, 2]],
  });

  const metrics = range(1500, 1).map((step) => ({ step, loss: step / 2 }));
  writeRun(run, {}, { metrics, eval: [{ step: 0, accuracy: 0.25 }] });
  new TensorBoardLog(run).add("train", { step: 1501, loss: 1501 / 2 });
  const resumed = await read();
  expect(resumed["train/loss"]).toEqual(range(1501, 1).map((step) => [step, step / 2]));
  expect(resumed["eval/accuracy"]).toEqual([[0, 0.25]]);
});
