/**
 * Writes run folders as this version stores them, which every later version must open: test/fixtures/runs/NAME from
 * `train`, and NAME-sft from `sft`. Run it before each release. Paths into test/fixtures are stored as FIXTURES.
 */
import { cpSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { sft, train } from "../dist/index.js";

const fixtures = resolve("test/fixtures");

/** Stores three steps, and in NAME-next.json the metrics of the fourth. `inputs` are paths within the fixtures. */
async function store(name, command, inputs, settings) {
  const target = join(fixtures, "runs", name);
  if (existsSync(target)) throw new Error(`${target} exists.`);
  const out = join(mkdtempSync(join(tmpdir(), "grpo-ma-")), "run");
  const paths = Object.fromEntries(Object.entries(inputs).map(([key, path]) => [key, join(fixtures, path)]));
  const options = { ...paths, ...settings, out, maxThoughtTokens: 4, maxAnswerTokens: 3 };
  await command({ ...options, device: "cpu", maxSteps: 3 });
  cpSync(out, target, { recursive: true, filter: (path) => !/report\.html|\.lock/.test(path) });
  await command({ ...options, device: "cpu", maxSteps: 4, resume: true });
  const next = readFileSync(join(out, "metrics.jsonl"), "utf8").trimEnd().split("\n").at(-1);
  writeFileSync(`${target}-next.json`, `${next}\n`);

  for (const file of readdirSync(target, { recursive: true }).filter((path) => /\.jsonl?$/.test(path))) {
    const text = readFileSync(join(target, file), "utf8");
    const portable = text.replaceAll(fixtures, "FIXTURES").replaceAll(out, "run");
    // A checkpoint records the sizes of its files, so they are padded to their old length.
    writeFileSync(join(target, file), file.endsWith(".json") ? portable.padEnd(text.length) : portable);
  }
  rmSync(join(out, ".."), { recursive: true });
}

const name = process.argv[2];
const [task, images] = ["letters.mjs", "images/rows.jsonl"];
// This run stops inside a reused rollout, so that its next step draws nothing and is the same on any processor.
await store(
  name,
  train,
  { model: "qwen2_5_vl/model", adapter: "qwen2_5_vl/text", task, data: images, evalData: images },
  { thoughts: 2, answers: "auto", numIterations: 2, promptsPerStep: 1, beta: 0.04, learningRate: 0.003 },
);
// This run chooses its learning rate, which its checkpoint then holds.
await store(
  `${name}-sft`,
  sft,
  { model: "qwen2/model", task, data: "data/sums.jsonl" },
  { validationSplit: 4, seed: 3, promptsPerStep: 2, loraR: 2, where: "kind=odd" },
);
