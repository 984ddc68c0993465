import { describe, expect, it } from "vitest";
import { sameLiveBenchLines } from "../../../src/tasks/code/code.js";
import { hasSandbox, liveBenchRow, marks } from "../../support/code.js";
import { dataFile } from "../../support/files.js";
import { rowsOf } from "../../support/tasks.js";

const expectMarks = async (row, programs) =>
  expect(await marks([row], Object.keys(programs))).toEqual(Object.values(programs));

it.each([
  ["0.5\n", "0.500000\n", true],
  ["  a\n\nb ", "a\nb\n", true],
  ["1e-3\n2.0000001", "0.001\n2", true],
  ["0.5001", "0.500000", false],
  ["-1000001", "-1000000", false],
  ["07", "7", false],
  ["0.5 1", "0.50 1", false],
  ["", "0", false],
  ["1", "1e999", false],
  ["1\n1", "1", false],
])("LiveBench's verdict on %j for %j is %s", (printed, expected, verdict) => {
  expect(sameLiveBenchLines(printed, expected)).toBe(verdict);
});

describe.runIf(hasSandbox)("LiveBench", () => {
  const HALF = liveBenchRow("stdin", [["4 6\n", "0.500000\n"]]);
  const UNIMPORTED = "print(min(inf, 1 / gcd(*map(int, stdin.readline().split()))))";

  it("has its grader's imports and tolerance", async () => {
    await expectMarks(HALF, { [UNIMPORTED]: "11", "print(0.6)": "10" });
    await expectMarks(liveBenchRow("functional", [["2", '"c"']]), {
      "class Solution:\n    def f(self, n): return string.ascii_lowercase[pow(n, 1, 5)]": "11",
    });
  });

  it("takes a completion with or without the partial solution", () => {
    const partial_solution = "class Solution:\n    def f(self, n):\n        return max(\n            n,";
    const row = { ...liveBenchRow("functional", [["2", "3"]]), task: "coding_completion", partial_solution };
    return expectMarks(row, { "3)": "11", [`${partial_solution}\n 3)`]: "11", [`${partial_solution}\n 4)`]: "10" });
  });
});

describe.runIf(hasSandbox)("MBPP", () => {
  const TWICE = { text: "Write twice(x).", test_list: ["assert twice(2) == 4"] };

  it("runs the asserts out of the program's reach", () =>
    expectMarks(TWICE, {
      "def twice(x): return 2 * x": "11",
      "def twice(x): return x": "10",
      "import os\ndef twice(x): os._exit(0)": "10",
      "class Any:\n    def __eq__(self, other): return True\ndef twice(x): return Any()": "10",
    }));

  it("shows the function's name, and never every expected value", async () => {
    const rows = [TWICE, { ...TWICE, test_list: ["assert twice(1) == 2", "assert twice(3) == 6"] }];
    const [one, two] = (await rowsOf(dataFile(rows), { task: "code" })).map(({ row }) => row.question);
    expect(one).toContain("assert twice(2) == ...\n");
    expect([two.includes("twice(1) == 2"), two.includes("6")]).toEqual([true, false]);
  });

  it("takes complex numbers, modules, objects, and a function with a builtin's name", async () => {
    const cases = [
      [{ test_list: ["assert root(-4 + 0j) == (2j, 1)"] }, "import cmath\ndef root(z): return cmath.sqrt(z), 1"],
      [{ test_list: ["assert math.isclose(f(), 0.3)"], test_imports: [] }, "def f(): return 0.1 + 0.2"],
      [{ test_list: ["assert sum(10, 15) == 6"] }, "def sum(a, b): return 6"],
      [{ test_list: ["assert set(f()) == {1}"] }, "def f(): yield 1"],
      [
        { test_setup_code: "root = Node(1)\r\nroot.left = Node(2)", test_list: ["assert total(root) == 3"] },
        "class Node:\n    def __init__(self, n): self.n = n\ndef total(node): return node.n + node.left.n",
      ],
      [{ test_list: ["assert set(f()) == set([1])"] }, "def set(x): return 0\ndef f(): return [2]"],
    ];
    const rows = cases.map(([row]) => ({ prompt: "Write it.", ...row }));
    const programs = cases.map(([, program]) => program);
    expect(await marks(rows, programs)).toEqual([...Array(5).fill("11"), "10"]);
  });
});
