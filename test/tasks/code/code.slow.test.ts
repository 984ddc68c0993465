import { execFileSync } from "node:child_process";
import { chmodSync, existsSync } from "node:fs";
import { createServer } from "node:net";
import { dirname } from "node:path";
import { deflateSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, it, onTestFinished } from "vitest";
import { parseCodeRow } from "../../../src/tasks/code/code-rows.js";
import { parsePythonLiteral } from "../../../src/tasks/code/python-literal.js";
import { answer, hasSandbox, marks } from "../../support/code.js";
import { dataFile, file, fixture, lines, scratch } from "../../support/files.js";
import { cli } from "../../support/runs.js";
import { rowsOf } from "../../support/tasks.js";

const SUM = {
  question: "Add.",
  tests: [
    { input: "2 3\n", output: "5\n" },
    { input: "1 1", output: "2" },
  ],
};
const RIGHT = "print(sum(map(int, input().split())))";
const TWICE = {
  prompt: 'def helper(x):\n    return x + x\n\ndef twice(x):\n    """Doubles x."""\n',
  entry_point: "twice",
  test: "def check(f):\n    assert f(2) == helper(2)\n    assert f((1,)) == (1, 1)\n",
};

describe.runIf(hasSandbox)("the code task", () => {
  it("grades programs on standard input and output", async () => {
    const programs = {
      [RIGHT]: "11",
      [`Here:\n\`\`\`python\n${RIGHT}\n\`\`\`\n`]: "11",
      "import os\nprint(sum(map(int, os.read(0, os.fstat(0).st_size).split())), ' \\n')\nexit()": "11",
      [`import threading\nthreading.Thread(target=lambda: ${RIGHT}).start()`]: "11",
      "print(5)": "10",
      [`${RIGHT}\nraise ValueError`]: "10",
      "print(": "00",
      "": "00",
    };
    expect(await marks([SUM], Object.keys(programs))).toEqual(Object.values(programs));
  });

  it("takes a whole function or its body, indented or not", async () => {
    const programs = [
      "def twice(x):\n    print('hi')\n    return x * 2",
      "\n    y = x\n    return y * 2",
      "y = x\n    return y * 2",
      "y = x\nreturn helper(y)",
    ];
    expect(await marks([TWICE], [...programs, "    return 4", "    pass"])).toEqual([
      "11",
      "11",
      "11",
      "11",
      "10",
      "10",
    ]);
  });

  it("reads PrimeIntellect's and LiveBench's rows", async () => {
    const data = fixture("data/code.jsonl");
    const join = "class Solution:\n    def join(self, a: List[int], b):\n        return ";
    expect(
      await marks(data, [RIGHT, "def add(a, b): return a + b", `${join}tuple(a + b)`, "    print(a + b)"]),
    ).toEqual(Array(4).fill("11"));
    // The last two pass the public tests and fail the private ones.
    const wrong = [
      "print(5)",
      "def add(a, b): return a + b if isinstance(a, str) else a",
      `${join}[1, 2, 3]`,
      "    print(5)",
    ];
    expect(await marks(data, wrong)).toEqual(Array(4).fill("10"));
  });

  it("gives 0 to programs that misbehave, and leaves nothing running", async () => {
    const secret = file("secret.txt", "x");
    chmodSync(dirname(secret), 0o755);
    let connections = 0;
    const server = createServer((socket) => socket.end(String(++connections)));
    await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
    onTestFinished(() => void server.close());
    const programs = [
      "while True: pass",
      "import os, time\nfor _ in range(50):\n    if os.fork() == 0: time.sleep(60); os._exit(0)",
      "import sys\nfor _ in range(100): sys.stderr.write('x' * 10**6)",
      "data = bytearray(2 * 10**9)",
      "open('/tmp/fill', 'w').write('x' * 30_000_000)",
      `open(${JSON.stringify(secret)}).read()`,
      `import socket\nsocket.create_connection(('127.0.0.1', ${server.address().port}), 2)`,
      "import os\nos._exit(0)",
    ];
    expect(
      await marks(
        [SUM],
        ["pass", ...programs].map((program) => `${program}\n${RIGHT}`),
      ),
    ).toEqual(["11", ...programs.map(() => "10")]);
    expect(connections).toBe(0);
    expect(execFileSync("ps", ["-eww", "-o", "args"], { encoding: "utf8" })).not.toContain("Runs inside the sandbox");
  });

  it("cannot be passed by exiting early, by equalling everything or by changing a helper", async () => {
    const programs = [
      "def twice(x):\n    import os; os._exit(0)",
      "import sys\nsys.exit(0)",
      "class Any:\n    def __eq__(self, other): return True\ndef twice(x): return Any()",
      "class Any(int):\n    def __eq__(self, other): return True\ndef twice(x): return Any()",
      "def helper(x): return 0\ndef twice(x): return 0 if x == 2 else x + x",
    ];
    expect(await marks([TWICE], programs)).toEqual(programs.map(() => "10"));
  });
});

it.runIf(existsSync("/usr/bin/python3"))("refuses to run programs with no sandbox, unless told to", () => {
  const args = [
    "score",
    "--task",
    "code",
    "--data",
    dataFile([SUM]),
    "--predictions",
    dataFile([{ row: 0, completion: answer(RIGHT) }]),
    "--json",
  ];
  const refused = cli(args, { PATH: scratch() });
  expect([refused.status, refused.stderr]).toEqual([
    1,
    expect.stringMatching(/apt install bubblewrap.*--unsafe-no-sandbox/),
  ]);
  expect(JSON.parse(cli([...args, "--unsafe-no-sandbox"], { PATH: scratch() }).stdout).metrics.accuracy).toBe(1);
});

it.each([
  [{ question: "q", tests: [] }, "no tests"],
  [{ question: "q" }, 'no "tests"'],
  [{ question: "q", tests: [{ input: 70, output: 2 ** 70 }] }, "read exactly; write it in quotes"],
  [{ question: "q", tests: '[{"input": [1, 9007199254740993], "output": 1}]' }, "read exactly; write it in quotes"],
  [{ prompt: "q", verification_info: { test_cases: [{ input: 70, output: 2 ** 70 }] } }, "read exactly; store"],
  [{ prompt: "q", verification_info: "{'language': 'rust'}" }, "for rust"],
  [{ prompt: "q", verification_info: "{'a': open('x')}" }, "not a Python literal"],
  [
    {
      ...lines(fixture("data/code.jsonl"))[2],
      private_test_cases: deflateSync("cbuiltins\nlist\n)R.").toString("base64"),
    },
    "other than a string",
  ],
])("refuses the code row %#", async (row, message) => {
  await expect(rowsOf(dataFile([row]), { task: "code" })).rejects.toThrow(message);
});

it("refuses a call's large integer that a file's reader has made text of, and takes it as a program's input", async () => {
  const rowWith = (test) => file("a.jsonl", `{"prompt": "q", "verification_info": {"test_cases": [${test}]}}`);
  const call = '{"type": "function_call", "fn_name": "f", "input": [9007199254740993], "output": [1]}';
  await expect(rowsOf(rowWith(call), { task: "code" })).rejects.toThrow('store "verification_info" as text');
  const [{ data }] = await rowsOf(rowWith('{"input": [9007199254740993], "output": 1}'), { task: "code" });
  expect(parseCodeRow(data).runs).toEqual([{ input: "9007199254740993", output: "1" }]);
});

it("keeps the numbers of JSON tests as they are written", () => {
  const call = '{"type": "function_call", "fn_name": "f", "input": [9007199254740993, null], "output": [2.0]}';
  const run = String.raw`{"input": "a\/b\ud83d\ude00", "output": [9007199254740993, 2.0]}`;
  expect(parseCodeRow({ prompt: "q", verification_info: `{"test_cases": [${call}, ${run}]}` })).toMatchObject({
    calls: { cases: [{ syntax: "json", input: "[9007199254740993, null]", output: "[2.0]" }] },
    runs: [{ input: "a/b😀", output: "9007199254740993\n2.0" }],
  });
});

it("reads Python literals, and gives a clear error for any other text", () => {
  const { fields } = parsePythonLiteral(`{'a': "it's\\n\\x41\\u00e9\\\\n", 'b': [(1,), -2.5e3, None], }`);
  expect([fields.get("a").text, fields.get("b").items.map((item) => item.source)]).toEqual([
    "it's\nAé\\n",
    ["(1,)", "-2.5e3", "None"],
  ]);
  const text = fc.string({ unit: fc.constantFrom(..."[](){}'\"\\,: 1ax"), maxLength: 12 });
  const check = (source, times) => {
    let outcome = "";
    try {
      outcome = parsePythonLiteral(source.repeat(times)).source;
    } catch (error) {
      return void expect(error.message).toMatch(/Python literal/);
    }
    expect(outcome).toBe(source.repeat(times).trim());
  };
  fc.assert(fc.property(text, fc.constantFrom(1, 1, 1, 5000), check), { seed: 1, numRuns: 2000 });
});
