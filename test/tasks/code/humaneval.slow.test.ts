import { join } from "node:path";
import { expect, it } from "vitest";
import { hasSandbox, marks } from "../../support/code.js";
import { rowsOf } from "../../support/tasks.js";

it.runIf(hasSandbox && process.env.GRPO_MA_TEST_DATA)(
  "passes all of HumanEval's solutions, and no emptied one",
  { timeout: 300_000 },
  async () => {
    const data = join(process.env.GRPO_MA_TEST_DATA, "humaneval/HumanEval.jsonl.gz");
    const solutions = (await rowsOf(data, { task: "code" })).map((row) => row.data.canonical_solution);
    expect(await marks(data, solutions)).toEqual(Array(164).fill("11"));
    expect(
      await marks(
        data,
        solutions.map(() => "    pass"),
      ),
    ).toEqual(Array(164).fill("10"));
  },
);
