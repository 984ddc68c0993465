import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { expect, it, onTestFinished, vi } from "vitest";
import { train } from "../../src/index.js";
import { edited, fixture, supportFile } from "../support/files.js";
import { LAYOUTS, layOut } from "../support/layouts.js";
import { jsonFile, jsonLinesFile, recorder, tableFile } from "../support/recording.js";
import { smallRun } from "../support/runs.js";

/** Our trainer shuffles the rows. This puts a call's responses in the order of their prompts, which is the file's. */
function inOrder(call) {
  const order = [...call.prompts.keys()].sort((a, b) => call.prompts[a].localeCompare(call.prompts[b]));
  return Object.fromEntries(Object.entries(call).map(([name, values]) => [name, order.map((i) => values[i])]));
}

it.runIf(process.env.GRPO_MA_PYTHON)("finds the splits of `datasets`, and calls a reward as TRL does", async () => {
  vi.stubEnv("PYTHON", process.env.GRPO_MA_PYTHON);
  onTestFinished(() => void vi.unstubAllEnvs());
  const plain = fixture("qwen2", "model");
  const template = readFileSync(fixture("qwen2", "model/chat_template.jinja"), "utf8");
  const thinking = edited(plain, {
    "chat_template.jinja": `${template}{% if add_generation_prompt %}{{ '<think>\\n' }}{% endif %}`,
  });
  const cases = [
    [thinking, jsonLinesFile()],
    [plain, jsonFile()],
    [plain, tableFile()],
    [plain, fixture("data/typed.parquet")],
    [fixture("qwen2_5_vl", "model"), fixture("data/pictures.parquet")],
  ];
  const [ours, theirs, trainings] = [[], recorder(), []];
  for (const [model, data] of cases) {
    const { rewardFuncs, calls } = recorder();
    await train(smallRun({ model, data, task: undefined, rewardFuncs, algorithm: "grpo", thoughts: 2, maxSteps: 1 }));
    ours.push(inOrder(calls()[0]));
    trainings.push({
      model,
      data,
      reward: theirs.path,
      tokens: ours.at(-1).completion_ids.map((ids) => JSON.parse(ids)),
    });
  }
  const job = JSON.stringify({ trainings, folders: LAYOUTS.map(layOut) });
  const printed = execFileSync(process.env.GRPO_MA_PYTHON, [supportFile("datasets_peer.py"), job], {
    encoding: "utf8",
    stdio: "pipe",
    env: { ...process.env, HF_HUB_OFFLINE: "1" },
  });
  expect.soft(JSON.parse(printed.trim().split("\n").at(-1))).toEqual(LAYOUTS.map(({ splits }) => splits));
  expect(ours).toEqual(theirs.calls());
  expect(ours.at(-1).image[0]).toMatch(/^<image RGB/);
});
