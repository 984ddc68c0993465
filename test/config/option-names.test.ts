import { expect, it } from "vitest";
import { withOptionNames } from "../../src/config/option-names.js";
import { serveCommand } from "../../src/rollout/vllm/serve-command.js";

it.each([
  ["--max-steps cannot be 0.", "`maxSteps` cannot be 0."],
  ["Pass --resume, or choose another --out.", "Pass `resume: true`, or choose another `out`."],
  ["--resume cannot be 'yes'.", "`resume` cannot be 'yes'."],
  ["It takes neither --no-think nor --algorithm grpo.", 'It takes neither `think: false` nor `algorithm: "grpo"`.'],
  ["--validation-split 0.5 leaves no rows", "`validationSplit: 0.5` leaves no rows"],
  ["Give --prompt or --data, not both.", "Give `prompt` or `data`, not both."],
  ["The model's LoRA (--use-peft) isn't --lora-r --seed", "The model's LoRA (`usePeft`) isn't `loraR` `seed`"],
  ["--sample cannot be 'use --seed 1'.", "`sample` cannot be 'use --seed 1'."],
  ['--where names "a. \\" --seed b", and --data', '`where` names "a. \\" --seed b", and `data`'],
  ["runs/--out and --out.csv and --out/a need --out", "runs/--out and --out.csv and --out/a need `out`"],
  ["Add --enable-lora and --seed. Or raise --threads.", "Add --enable-lora and --seed. Or raise `threads`."],
])("words %s for a program", (message, expected) => {
  expect(withOptionNames(message)).toBe(expected);
  expect(withOptionNames(expected)).toBe(expected);
});

it("leaves another program's command line, and the texts that are named as foreign", () => {
  const command = serveCommand({ repository: { id: "Qwen/Qwen2.5-0.5B", commit: "abc" }, loraRank: 8 }, "http://a:80");
  expect(command).toContain("--revision abc");
  expect(withOptionNames(`Raise --threads. Start it with:\n  ${command}`)).toBe(
    `Raise \`threads\`. Start it with:\n  ${command}`,
  );
  expect(withOptionNames("my --seed --odd run exists, so change --out", ["my --seed --odd run"])).toBe(
    "my --seed --odd run exists, so change `out`",
  );
});
