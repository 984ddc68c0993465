import { existsSync, readdirSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { expectShortError, model, SHORT, trainArgs } from "../support/commands.js";
import { dataFile, edited, file, json, lines, scratch } from "../support/files.js";
import { cli, ROWS } from "../support/runs.js";

function succeed(...how) {
  const { status, stdout, stderr } = cli(...how);
  expect(status, stderr).toBe(0);
  return { stdout, stderr };
}

it("warms up, trains on a task module, resumes, evaluates, generates and exports", () => {
  const [warm, run, merged] = [scratch("warm"), scratch("run"), scratch("merged")];
  succeed(["sft", ...trainArgs(warm, "--max-steps", 2, "--lora-r", 2).slice(1)]);
  const recipe = file(
    "recipe.yaml",
    `task: examples/reverse.ts\nlearning_rate: 1e-3\nmaxSteps: 9\noutput_dir: ${run}\n`,
  );
  const data = dataFile([{ words: ["a", "b"] }, { words: ["c", "d", "e"] }]);
  const { stdout, stderr } = succeed(["train", recipe, "--model", warm, "--data", data, "--max-steps", 2, ...SHORT]);
  expect(stderr).toMatch(/step 2\/2, reward \d\.\d+, 0 s left/);
  expect(stdout).toContain("checkpoint-2");
  expect(json(run, "config.json")).toMatchObject({ model, learningRate: 0.001, maxSteps: 2, loraR: 2 });
  expect(JSON.parse(succeed(["train", "--out", run, "--resume", "--max-steps", 3, "--json"]).stdout).step).toBe(3);
  expect(lines(run, "metrics.jsonl").map((line) => line.step)).toEqual([1, 2, 3]);

  const scores = JSON.parse(succeed(["eval", "--model", run, "--data", data, "--pass-at", "1,2", "--json"]).stdout);
  expect(scores).toMatchObject({ rows: 2, metrics: { accuracy: 0, "pass@2": 0 } });
  succeed(["export", "--model", run, "--out", merged]);
  const greedy = ["--task", "examples/reverse.ts", "--data", data, "--temperature", 0, ...SHORT];
  const [fromRun, fromExport] = [run, merged].map(
    (source) => succeed(["generate", "--model", source, ...greedy]).stdout,
  );
  expect(
    fromRun
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line).row),
  ).toEqual([0, 1]);
  expect(fromExport).toBe(fromRun);
});

it("inspects a run without writing it", () => {
  const [cwd, temporary] = [scratch(), scratch()];
  const data = file("a.csv", "Body;Gold\nhello\x1b[2J;4\n");
  const args = ["inspect", "--model", model, "--task", "math", "--data", data, "--out", "run", ...SHORT];
  const columns = ["--columns", "question={Body}?", "--columns", "answer=Gold"];
  const { stdout } = succeed([...args, ...columns], { TMPDIR: temporary }, cwd);
  expect(stdout).toMatch(
    /Rows: 1 read.*a.csv, line 2 \(math\).*answer: '4'.*<\|begin\|><\|start\|>user.*Stop ids: \d+ "<\|eot_id\|>".*Memory: about/s,
  );
  expect(stdout.match(/^ +(value|reward) /gm)).toHaveLength(20);
  expect(stdout).toContain("hello\\x1b[2J?");
  expect(stdout).not.toContain("\x1b");
  expect([readdirSync(cwd), readdirSync(temporary)]).toEqual([[], []]);
});

describe("a mistake gets a short error before any training", () => {
  it.each([
    [() => ["--thougts", 4], /unknown option '--thougts'[\s\S]*--thoughts/],
    [() => ["--thoughts", "four"], "--thoughts cannot be 'four'"],
    [() => ["--temperature", 0], "--temperature cannot be 0"],
    [() => ["--tags", "loose"], /--tags cannot be 'loose'.*guided/],
    [() => ["--task", "maths"], 'task "maths" is neither a file nor one of: math'],
    [() => ["--data", "missing.jsonl"], "Cannot read missing.jsonl"],
    [() => ["--data", dataFile([ROWS[0], { question: "q" }])], 'rows.jsonl, line 2: the row has no "answer"'],
    [() => ["--model", edited(model, { "config.json": { model_type: "gpt2" } })], '"gpt2" is not supported'],
    [() => ["--model", edited(model, { "model.safetensors": "cut" })], "model.safetensors is damaged"],
    [() => ["--lora-target-modules", "q_proj,qq_proj"], '"qq_proj" matches no linear layer'],
    [() => ["--device", "cuda:63"], "--device cuda:63 is not available"],
    [() => [file("recipe.yaml", "lerning_rate: 1")], 'unknown setting "lerning_rate". Did you mean "learning_rate"?'],
  ])("%#", (more, message) => {
    const out = scratch("run");
    expectShortError(trainArgs(out, ...more()), message);
    expect(existsSync(out)).toBe(false);
  });
});
