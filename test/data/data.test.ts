import { readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { gzipSync } from "node:zlib";
import { describe, expect, it } from "vitest";
import { train } from "../../src/index.js";
import { range } from "../../src/util/numbers.js";
import { dataFile, file, fixture, lines } from "../support/files.js";
import { smallRun } from "../support/runs.js";
import { trainingOf } from "../support/stages.js";
import { plainTask, rowsOf, scoresOf } from "../support/tasks.js";

const dataOf = async (path, settings) => (await rowsOf(path, { task: plainTask, ...settings })).map((row) => row.data);
const WANTED = [
  { question: 'Say "hi", then; stop', answer: "007" },
  { question: "two\nlines é", answer: "1,000.5" },
];
const table = (d) => `question${d}answer\n"Say ""hi"", then; stop"${d}007\n"two\nlines é"${d}"1,000.5"\n`;
const jsonLines = WANTED.map((row) => JSON.stringify(row)).join("\n");

describe("a file as people save it gives the clean file's rows", () => {
  it.each([
    ["rows.csv", table(",")],
    ["ROWS.CSV", `\uFEFF${table(",").replaceAll("\n", "\r\n")}`],
    ["rows.csv", table(";")],
    ["rows.csv", `sep=;\n${table(";")}`],
    ["rows.tsv", table("\t")],
    ["rows.csv", `My questions\n\n${table(",")}\n,\n \n`],
    ["rows.csv", `"Questions, May",\n,\n${table(",")}`],
    ["rows.csv", `Questions, May\n${table(";")}`],
    ["rows.csv", table(",").replace("question,answer", " question , answer ,")],
    ["rows.csv", `\`\`\`csv\n${table(",")}\`\`\`\n`],
    ["rows.csv.gz", gzipSync(table(","))],
    ["rows.jsonl", `\uFEFF${jsonLines.replace("\n", "\r\n\r\n  \r\n")}`],
    ["rows.JSONL.GZ", gzipSync(jsonLines)],
    ["rows.json", JSON.stringify(WANTED, null, 2)],
    ["rows.json", JSON.stringify({ version: 1, data: WANTED })],
    ["rows.json", jsonLines],
    ["rows.jsonl", JSON.stringify(WANTED)],
    ["rows.jsonl", `\n${JSON.stringify(WANTED, null, 2)}\n`],
  ])("%# %s", async (name, content) => {
    expect(await dataOf(file(name, content))).toEqual(WANTED);
  });

  it("with unquoted commas in a file of semicolons, or in a single column", async () => {
    expect(await dataOf(file("a.csv", "q;a\nx, y;1\nz, w;2\n"))).toEqual([
      { q: "x, y", a: "1" },
      { q: "z, w", a: "2" },
    ]);
    expect(await dataOf(file("a.csv", 'prompt\n"x, y"\nz\n'))).toEqual([{ prompt: "x, y" }, { prompt: "z" }]);
  });

  it.each([
    ["a.jsonl", (row) => `${row}\n`],
    ["a.jsonl", (row) => `[${row}]`],
    ["a.json", (row) => `{"data": [${row}]}`],
  ])("with every digit of a long integer, in %s", async (name, wrap) => {
    const row =
      '{"question": "1234567890123456789", "answer": 9007199254740993, "more": [-12345678901234567891, 9007199254740991, 0.12345678901234567, 1e21]}';
    const more = ["-12345678901234567891", 9007199254740991, 0.12345678901234566, 1e21];
    const data = file(name, wrap(row));
    expect(await dataOf(data)).toEqual([{ question: "1234567890123456789", answer: "9007199254740993", more }]);
    expect((await scoresOf("math", data, ["<answer>9007199254740993</answer>"]))[0].rewards.accuracy).toBe(1);
  });

  it("with headers in another letter case, also for a user's task", async () => {
    const data = file("a.csv", "Question,ANSWER\nq,007\n");
    const source =
      "export default { prompt: (row) => row.question, rewards: { same: ({ row, answer }) => answer === row.answer } }";
    for (const task of ["math", file("task.mjs", source)]) {
      expect((await scoresOf(task, data, ["<answer>007</answer>"]))[0].reward).toBe(1);
    }
  });
});

it.each([
  ["a.jsonl", '{"question": "q", "answer": 1}\n{"question": ', "line 2: expected one JSON object"],
  ["a.jsonl", "[1]", "row 0: expected an object"],
  ["a.jsonl", "[{}]\n[{}]", "line 1: expected an object, not a list"],
  ["a.jsonl", '{"answer": 1}', 'line 1: the row has no "question"'],
  ["a.jsonl", "\n", "has no rows"],
  ["a.jsonl", Buffer.from('\uFEFF{"a": 1}', "utf16le"), "is not UTF-8"],
  ["a.jsonl", `{"a": ${"[".repeat(5000)}${"]".repeat(5000)}}`, "line 1: the row is nested over 64 levels"],
  ["a.jsonl.gz", gzipSync(Buffer.alloc(70e6, "a")), "line 1: the row is over the limit of 64 MB"],
  ["a.jsonl.gz", gzipSync(jsonLines).subarray(0, 30), "Cannot read"],
  ["a.json", '[{"question": "q", "answer": 1}, {"question": "q"}]', 'row 1: the row has no "answer"'],
  ["a.json", '[\n{"a": NaN},\n{"a": 1,}\n]', "is not valid JSON, at line 3"],
  ["a.csv", 'question,answer\n"a\nb",1\n\nc,\n', 'line 5: "answer" is'],
  ["a.csv", "question,answer\na,1\nb,2\nc, d,3\n", "line 4: the row has 3 cells"],
  ["a.csv", "question,question\na,1\n", 'two columns are named "question"'],
  ["a.csv", "a,b;c\n1,2;3\n", 'both "," and ";" could separate'],
  ["a.parquet", "not parquet", "as Parquet"],
  ["a.csv", "question;answer\nq;2,5\n", "write decimals with a point"],
  ["a.jsonl", '{"question": null, "answer": 1}', '"question" is null'],
  ["a.xlsx", "", "must end in one of"],
])("refuses %# %s", async (name, content, message) => {
  await expect(rowsOf(file(name, content))).rejects.toThrow(message);
});

it("reads verl's Parquet, gzipped too, and drops DAPO's instructions", async () => {
  const path = fixture("data/verl.parquet");
  for (const source of [path, file("a.parquet.gz", gzipSync(readFileSync(path)))]) {
    const rows = await rowsOf(source);
    expect(rows.map(({ row }) => [row.question, row.answer])).toEqual(
      range(7).map((i) => [`What is ${i % 3} + 1?`, String((i % 3) + 1)]),
    );
    expect(rows[4].data).toMatchObject({ id: "1152921504606846980", small: 4, blob: "/wA=" });
    expect(rows[4].place).toMatch(/, row 4$/);
  }
});

it.each([1, 2])("reads nested Parquet across pages of version %d", async (version) => {
  const wanted = range(9000).map((i) => ({
    i,
    text: i % 5 === 0 ? null : `t${i % 11}`,
    items: i % 7 === 0 ? null : range(i % 4).map((j) => ({ a: j, b: j === 1 ? null : Array(j).fill(i % 3) })),
    pair: i % 9 === 0 ? null : { x: i % 2 === 0, y: (i % 13) / 2 },
  }));
  expect(await dataOf(fixture(`data/nested-${version}.parquet`))).toEqual(wanted);
});

it("gives each of Parquet's tool calls and schemas its own keys, and keeps other nulls", async () => {
  const rows = await dataOf(fixture("data/calls.parquet"));
  const wanted = [
    ["weather", { city: "Oslo" }],
    ["stock", { ticker: "ABC" }],
    ["time", {}],
  ];
  expect(rows.map(({ history }) => history[0].tool_calls[0].function)).toEqual(
    wanted.map(([name, args]) => ({ name, arguments: args })),
  );
  expect(rows.map(({ tools }) => Object.keys(tools[0].function.parameters.properties))).toEqual([
    ["city"],
    ["ticker"],
    [],
  ]);
  expect(rows[0]).toMatchObject({ history: [{ content: null }], info: { level: null } });
  expect(rows[0].exact).toEqual({ arguments: { note: null } });
});

it.each(["a.json", "a.jsonl"])("reads the NaN and Infinity that Python writes, in %s", async (name) => {
  const text = String.raw`{"a": NaN, "b": [-Infinity], "c": "NaN \" NaN \\", "d": Infinity}`;
  expect(await dataOf(file(name, text))).toEqual([{ a: null, b: [null], c: 'NaN " NaN \\', d: null }]);
});

it("keeps more rows than it holds in memory", async () => {
  const rows = range(3000).map((i) => ({ i, text: "é".repeat(2000 + (i % 7)) }));
  expect(await dataOf(dataFile(rows))).toEqual(rows);
});

it("maps columns by name, path and template, and leaves a row's braces alone", async () => {
  const data = [
    dataFile([{ Body: "A {Question}.", Question: "B?", gold: { values: [7] } }]),
    dataFile([{ question: "own", answer: 1 }]),
  ];
  const columns = { question: "{Body} {Question}", answer: "gold.values.0" };
  expect((await rowsOf(data, { columns })).map(({ row }) => [row.question, row.answer])).toEqual([
    ["A {Question}. B?", "7"],
    ["own", "1"],
  ]);
  await expect(rowsOf(data[0], { columns: { ...columns, question: "{Bodi} {Question}" } })).rejects.toThrow(
    'line 1: the row has no "Bodi"',
  );
});

it("takes message lists, and adds a system prompt to those without one", async () => {
  const user = { role: "user", content: [{ type: "text", text: "hi", image: null }] };
  const data = dataFile([{ prompt: "hi" }, { prompt: [user] }, { prompt: [{ role: "system", content: "own" }, user] }]);
  const rows = await rowsOf(data, { task: "chat", systemPrompt: "given" });
  expect(rows.map(({ messages }) => messages.map(({ content }) => content).join())).toEqual([
    "given,hi",
    "given,hi",
    "own,hi",
  ]);
});

describe("choosing rows", () => {
  const repeated = () => dataFile(range(40).map((i) => ({ question: `q${i % 10}` })));
  async function chosen(changes) {
    const inputs = await trainingOf("train", smallRun({ data: repeated(), ...changes }), {});
    const indices = (prompts) => range(prompts.count).map((i) => prompts.at(i).index);
    return [inputs.prompts, ...inputs.evalSets.map((set) => set.prompts)].map(indices);
  }

  it("samples, with a seed", async () => {
    expect(await chosen({ sample: "first:3" })).toEqual([[0, 1, 2]]);
    expect(await chosen({ sample: "end:5%" })).toEqual([[38, 39]]);
    const [picked] = await chosen({ sample: "random:10" });
    expect(new Set(picked).size).toBe(10);
    expect(await chosen({ sample: "random:10" })).toEqual([picked]);
    expect(await chosen({ sample: "random:10", seed: 1 })).not.toEqual([picked]);
  });

  it("removes repeats, and keeps a validation prompt's repeats out of training", async () => {
    expect(await chosen({ unique: true })).toEqual([range(10)]);
    const [trained, held] = await chosen({ validationSplit: 0.3 });
    expect([trained.length, held.length]).toEqual([28, 3]);
    expect(trained.filter((index) => held.includes(index % 10))).toEqual([]);
  });

  it("evaluates several named sets, and resumes with them", async () => {
    const task = { prompt: (row) => row.question, rewards: { accuracy: ({ row }) => row.worth ?? 0 } };
    const [easy, hard] = [1, 0.25].map((worth) => dataFile([{ question: "a", worth }]));
    const options = smallRun({ task, evalData: [`easy=${easy}`, `hard=${hard}`], metricForBestModel: "hard/accuracy" });
    const { evaluations, best, out } = await train(options);
    expect(evaluations[0]).toMatchObject({ step: 0, accuracy: 1, "easy/accuracy": 1, "hard/accuracy": 0.25 });
    expect(best.value).toBe(0.25);
    expect((await train({ out, task, resume: true, maxSteps: 3 })).evaluations.at(-1)["hard/accuracy"]).toBe(0.25);
  });
});

it("trains on a manifest of mixed tasks, each with its own tags", async () => {
  const sums = dataFile(range(4).map((i) => ({ question: `m${i}`, answer: i, question_type: "math-gsm8k" })));
  const manifest = join(dirname(sums), "mix.yaml");
  writeFileSync(
    join(dirname(sums), "b.json"),
    JSON.stringify([{ question: "a", answer: 1, question_type: "arithmetic" }]),
  );
  writeFileSync(
    manifest,
    "datasets:\n- json_path: rows.jsonl\n  sampling_strategy: end:50%\n- json_path: b.json\n  data_root: .\n",
  );
  const { out } = await train(
    smallRun({ task: undefined, data: manifest, tags: "guided", promptsPerStep: 3, maxSteps: 1 }),
  );
  const openings = lines(out, "rollouts.jsonl").map(({ row, tree }) => [row, tree.children[0].text.match(/^<\w+>/)[0]]);
  expect(openings.sort()).toEqual([
    [0, "<analysis>"],
    [1, "<analysis>"],
    [2, "<think>"],
  ]);
  expect((await rowsOf(manifest)).map(({ row }) => row.question)).toEqual(["m2", "m3", "a"]);
});

it.runIf(process.env.GRPO_MA_TEST_DATA).each(
  [
    ["gsm8k/test.jsonl", 1319, (row) => row.answer.split("####")[1]],
    ["gsm8k/train-first1000.jsonl", 1000, (row) => row.answer.split("####")[1]],
    ["aime2024/test.jsonl", 30, (row) => Number(row.answer)],
    ["dapo-parquet/sample.parquet", 16, (row) => row.reward_model.ground_truth],
    ["svamp/SVAMP.json", 1000, (row) => row.Answer, { question: "{Body} {Question}" }],
  ].map(([name, count, gold, columns]) => ({ name, count, gold, columns })),
)("gives full marks to the gold answers of $name", async ({ name, count, gold, columns }) => {
  const path = join(process.env.GRPO_MA_TEST_DATA, name);
  const completions = (await dataOf(path)).map(
    (row) => `<analysis></analysis><process></process><answer>${gold(row)}</answer>`,
  );
  expect((await scoresOf("math", path, completions, { columns })).map((sample) => sample.reward)).toEqual(
    Array(count).fill(2),
  );
});
