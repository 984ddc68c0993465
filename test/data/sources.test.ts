/** Folders, globs and arrays as --data, and the choice of their rows. */
import { readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { describe, expect, it } from "vitest";
import { locateSource, readSource } from "../../src/data/sources.js";
import { evaluate, generate, score, sft, train } from "../../src/index.js";
import { range } from "../../src/util/numbers.js";
import { dataFile, file, fixture, json, lines, scratch } from "../support/files.js";
import { folderOf, LAYOUTS, layOut } from "../support/layouts.js";
import { cli, collector, ROWS, smallRun } from "../support/runs.js";
import { trainingRows } from "../support/stages.js";
import { plainTask, rowsOf } from "../support/tasks.js";

async function read(data, settings = {}) {
  const { messages, onProgress } = collector();
  const rows = await rowsOf(data, { task: plainTask, ...settings }, onProgress);
  return { rows: rows.map((row) => row.data), messages };
}
const filesOf = async (data, settings) => (await read(data, settings)).rows.map((row) => row.file);

describe("a folder", () => {
  it.each(LAYOUTS.toSpliced(7, 1))("has the splits that `datasets` finds: %#", async (layout) => {
    const folder = layOut(layout);
    for (const [split, files] of Object.entries(layout.splits)) {
      expect(await filesOf(split === "train" ? folder : `${folder}:${split}`)).toEqual(files);
    }
    for (const split of ["train", "validation", "test"].filter((name) => !layout.splits[name])) {
      await expect(filesOf(`${folder}:${split}`)).rejects.toThrow(`no data files for the split "${split}"`);
    }
  });

  it("says what it leaves out", async () => {
    expect((await read(layOut(LAYOUTS[3]))).messages.join()).toMatch(/Left out: data\/train-00000-of-00002.jsonl/);
    await expect(read(folderOf({ "notes.txt": "" }))).rejects.toThrow("has no data files");
  });

  it("does not train on Test.csv, as `datasets` would, and has it as its test split", async () => {
    const folder = layOut(LAYOUTS[7]);
    const { rows, messages } = await read(folder);
    expect([rows, messages]).toEqual([[{ file: "Train.csv" }], [expect.stringMatching(/^Left 1 rows .*: Test.csv/)]]);
    expect(await filesOf(`${folder}:test`)).toEqual(["Test.csv"]);
    await expect(read(folderOf({ "Test.csv": "a\n1" }))).rejects.toThrow("holds only test data");
    expect(await filesOf(folderOf({ "train/test_cases.csv": "file\nown" }))).toEqual(["own"]);
  });

  it("of UMD is split by its category_split.txt", async () => {
    const [photo, labels] = ["photo.jpg", "labels-compressed.mat"].map((name) =>
      readFileSync(fixture("vision-tasks", name)),
    );
    const frames = ["mug_01", "mug_02"].flatMap((tool) => [
      [`tools/${tool}/${tool}_00000001_rgb.jpg`, photo],
      [`tools/${tool}/${tool}_00000001_label.mat`, labels],
    ]);
    const folder = folderOf({ ...Object.fromEntries(frames), "category_split.txt": "2 mug_01\r\n1 mug_02\r\n" });
    async function toolsOf(source, split) {
      const tools = new Set();
      for await (const { data } of await readSource(source, { split, seed: 0, notify() {} }))
        tools.add(data.image.match(/mug_\d+/)[0]);
      return [...tools];
    }
    for (const source of [folder, join(folder, "tools")]) {
      expect([await toolsOf(source, "train"), await toolsOf(source, "test")]).toEqual([["mug_02"], ["mug_01"]]);
    }
    expect(await toolsOf(`${folder}:test`, "train")).toEqual(["mug_01"]);
    await expect(toolsOf(`${folder}:validation`, "test")).rejects.toThrow("none of the folder's tools");
  });

  it("is stored with its split, as an absolute path", () => {
    const folder = layOut(LAYOUTS[0]);
    expect(locateSource(`${relative(".", folder)}:test`)).toBe(`${folder}:test`);
  });

  it("gives images by a path from the data file or from the root, or by metadata's file_name", async () => {
    const picture = readFileSync(fixture("data/dot.png"));
    const sizes = async (files) =>
      (await rowsOf(folderOf(files), { task: plainTask })).map((row) => row.images[0].width);
    const rows = '{"image": "a.png"}\n{"image": "images/b.png"}';
    expect(await sizes({ "data/train.jsonl": rows, "data/a.png": picture, "images/b.png": picture })).toEqual([3, 3]);
    expect(await sizes({ "train/metadata.csv": "file_name,q\na.png,x", "train/a.png": picture })).toEqual([3]);
  });
});

it("reads every file of a glob, in order", async () => {
  const folder = layOut(LAYOUTS[2]);
  expect(await filesOf(join(folder, "data/train-*"))).toEqual(LAYOUTS[2].splits.train);
  const { rows, messages } = await read(join(folder, "**/*.{jsonl,csv}"));
  expect([rows.length, messages.join()]).toEqual([4, expect.stringMatching(/Left 1 rows .* test data: data.test-/)]);
  expect(await filesOf(join(folder, "data/test-*"))).toEqual(LAYOUTS[2].splits.test);
  await expect(read(join(folder, "*.csv"))).rejects.toThrow("No data file matches");
  expect(await filesOf(file("a [1].jsonl", '{"file": "own"}'))).toEqual(["own"]);
});

it("trains on arrays of rows, and resumes on the same rows only", async () => {
  const options = smallRun({ data: ROWS, evalData: { own: ROWS.slice(0, 1) }, maxSteps: 1 });
  const { out, evaluations } = await train(options);
  expect(evaluations[0]).toHaveProperty(["own/accuracy"]);
  expect(json(out, "config.json")).toMatchObject({ data: "(array)", evalData: { own: "(array)" } });
  const resume = (changes) =>
    train({ out, task: options.task, evalData: options.evalData, resume: true, maxSteps: 2, ...changes });
  await expect(resume({})).rejects.toThrow("passed as an array");
  await expect(resume({ data: ROWS.slice(1) })).rejects.toThrow("have changed");
  await resume({ data: dataFile(ROWS) });
  expect(lines(out, "metrics.jsonl")).toHaveLength(2);
});

it("copies an array's rows as a file would hold them, and names a bad one", async () => {
  const rows = [{ big: 2n ** 60n, bytes: Buffer.from([255, 0]) }];
  expect((await read(rows)).rows).toEqual([{ big: "1152921504606846976", bytes: "/wA=" }]);
  expect(rows[0].big).toBe(2n ** 60n);
  await expect(read(rows, { task: "math" })).rejects.toThrow('the array, row 0: the row has no "question"');
});

it("scores an array of predictions against an array of rows", async () => {
  const predictions = [4, 5].map((value) => ({ row: 0, completion: `<answer>${value}</answer>` }));
  const { samples } = await score({ task: "math", data: ROWS, predictions });
  expect(samples.map(({ rewards }) => rewards.accuracy)).toEqual([1, 0]);
});

const MIXED = [
  { kind: "code", level: 1, info: { tags: ["a", "b"] } },
  { kind: "math", level: 2, question: "first", answer: 1, hard: true },
  { kind: "math", level: 2, question: "no answer" },
  { kind: "math", level: 3, question: "second", answer: 2 },
  { kind: "a=b, c", level: 3 },
];

describe("--where", () => {
  it.each([
    ["kind=math", [1, 2, 3]],
    [
      ["kind=math", "level=2.0"],
      [1, 2],
    ],
    [
      ["Kind=code", "Kind=a=b, c"],
      [0, 4],
    ],
    [{ level: [1, 3], kind: "math" }, [3]],
    ["info.tags=b", [0]],
    ["hard=True", [1]],
    ["type=code", [0]],
  ])("%j", async (where, kept) => {
    const { rows } = await read(dataFile(MIXED), { where, columns: { type: "kind" } });
    expect(rows).toMatchObject(kept.map((i) => MIXED[i]));
  });

  it("says why nothing matches", async () => {
    await expect(read(dataFile(MIXED), { where: "kind=Math" })).rejects.toThrow(`"kind" has 'code', 'math'`);
    await expect(read(dataFile(MIXED), { where: "knd=math" })).rejects.toThrow(/names "knd".*fields are kind, level/);
    for (const where of ["kind", "kind!=math", "kind==math", "level>=2"]) {
      await expect(score({ data: "a.jsonl", predictions: "b", where })).rejects.toThrow("FIELD=VALUE");
    }
  });

  it("leaves a later source of another schema whole", async () => {
    const { rows, messages } = await read([dataFile(MIXED), dataFile([{ other: 1 }])], { where: "kind=code" });
    expect([rows, messages.join()]).toEqual([[MIXED[0], { other: 1 }], expect.stringContaining('has no "kind"')]);
  });
});

describe("--bad-rows skip", () => {
  const options = { task: "math", badRows: "skip" };

  it("says how many and why, also for images and columns", async () => {
    const data = dataFile([...MIXED, { question: "q", answer: 1, image: "gone.png" }, { question: "last", answer: 3 }]);
    const { rows, messages } = await read(data, options);
    expect(rows.map((row) => row.question)).toEqual(["first", "second", "last"]);
    expect(messages.join()).toMatch(
      /skipped 4 of 7 rows.*2 like .*line 1: the row has no "question".*line 3.*gone.png/s,
    );
    expect((await read(data, { badRows: "skip", columns: { q: "hard" } })).rows).toHaveLength(1);
  });

  it("names options in the caller's own spelling", async () => {
    const events = [];
    await rowsOf(dataFile(MIXED), options, (event) => events.push(event));
    expect(events[0].message).toContain("`columns` can map them\n");
    expect(events[0].phrase.withFlags()).toContain("--columns can map them\n");
  });

  it("refuses a broken file, and one with no usable row", async () => {
    await expect(read(file("a.jsonl", '{"question": "q", "answer": 1}\n{'), options)).rejects.toThrow("line 2");
    await expect(read(dataFile([MIXED[0]]), options)).rejects.toThrow(/no row that the task can use.*"question"/s);
  });

  it("leaves out of sft the rows with nothing to teach", async () => {
    const completions = ["a", undefined, " ", null, [], 7, [{ role: "assistant", content: "b" }]];
    const rows = completions.map((completion, i) => ({ prompt: `q${i}`, completion }));
    const run = (data, hooks) =>
      sft(
        {
          model: fixture("qwen2", "model"),
          task: "chat",
          badRows: "skip",
          data: dataFile(data),
          out: scratch("sft"),
          promptsPerStep: 1,
        },
        hooks,
      );
    const { messages, onProgress } = collector();
    expect(lines((await run(rows, { onProgress })).out, "metrics.jsonl")).toHaveLength(2);
    expect(messages.join()).toMatch(/Skipped 5 of 7 rows.*"completion".*line 2\./);
    await expect(run(rows.slice(1, 5))).rejects.toThrow('needs a "completion" in some row');
  });

  it("numbers the rows alike in every command", async () => {
    const chosen = { ...options, data: dataFile(MIXED), where: "kind=math" };
    const sampling = {
      ...chosen,
      model: fixture("qwen2", "model"),
      device: "cpu",
      maxThoughtTokens: 2,
      maxAnswerTokens: 2,
    };
    const generated = await generate(sampling);
    expect(generated.map(({ row }) => row)).toEqual([0, 1]);
    expect((await evaluate(sampling)).rows).toBe(2);
    const { out } = await train(smallRun({ ...chosen, maxSteps: 1 }));
    expect(
      lines(out, "rollouts.jsonl")
        .map(({ row }) => row)
        .sort(),
    ).toEqual([0, 1]);
    await train({ out, resume: true, maxSteps: 2 });
    const taught = await sft({ ...sampling, out: scratch("sft"), promptsPerStep: 1 });
    expect(lines(taught.out, "metrics.jsonl")).toHaveLength(2);

    const predictions = dataFile(generated.map(({ row }) => ({ row, completion: "<answer>2</answer>" })));
    const flags = ["--where", "kind=math", "--where", "kind=code", "--bad-rows", "skip", "--json"];
    const { stdout } = cli(["score", "--task", "math", "--data", chosen.data, "--predictions", predictions, ...flags]);
    expect(JSON.parse(stdout).samples.map(({ rewards }) => rewards.accuracy)).toEqual([0, 1]);
  });
});

it("refuses a huge prompt when it reads it", async () => {
  const data = dataFile([{ prompt: "a".repeat(5e6) }, { prompt: "b" }]);
  await expect(read(data, { task: "chat" })).rejects.toThrow("line 1: the prompt is 5.0 MB, over the limit of 4 MB");
  expect((await read(data, { task: "chat", badRows: "skip" })).rows).toEqual([{ prompt: "b" }]);
});

it("refuses a prompt that reads a field which no row has, unless it allows for that", async () => {
  const rows = range(200).map((i) => ({ question: "q", context: "c", ...(i === 150 && { hint: "h" }) }));
  const messagesOf = async (prompt) => (await read(rows, { task: { prompt, rewards: {} } })).messages;
  await expect(messagesOf((row) => [row.question, row.passage].join(" "))).rejects.toThrow(
    'reads "passage", which no row has. The fields are question, context.',
  );
  await expect(messagesOf((row) => row.question + (row.contxt ?? ""))).rejects.toThrow('reads "contxt", which no row');
  expect(await messagesOf((row) => [row.question, row.hint, "contxt" in row && row.contxt].join(" "))).toEqual([]);
  for (const prompt of [
    (row) => row.problem ?? row.question,
    ({ problem = "p" }) => problem,
    (row) => (row.problem ? "a" : "b"),
  ]) {
    expect(await messagesOf(prompt)).toEqual([
      `The task's prompt reads "problem", which no row has, so it does without.`,
    ]);
  }
});

it("holds out 7 of 100 rows for a share of 0.07", async () => {
  using rows = await trainingRows({
    task: "chat",
    data: range(100).map((i) => ({ prompt: `q${i}` })),
    validationSplit: 0.07,
  });
  expect([rows.evaluation[0].indices.length, rows.main.indices.length]).toEqual([7, 93]);
});

describe("a spreadsheet's", () => {
  it.each(["Total,12", "TOTAL:,", ',,\nGrand total,"1,200.50"', "Subtotal,5\nSumme,12", "Sum,12\nz,1"])(
    "%j is refused by line",
    async (total) => {
      const data = file("a.csv", `q,a\nx,5\ny,7\n${total}\n`);
      await expect(read(data)).rejects.toThrow(/line [45]: this is a row of totals/);
    },
  );

  it("totals among questions are refused whatever their figures, or skipped on request", async () => {
    const data = file("a.csv", "question,answer\nAdd 2 and 3.,5\nTotal,9\nHalve 8.,4\nTotal,99\n");
    await expect(read(data, { task: "math" })).rejects.toThrow("line 3: this is a row of totals");
    expect((await read(data, { task: "math", badRows: "skip" })).rows.map(({ answer }) => answer)).toEqual(["5", "4"]);
  });

  it("rows that only resemble totals stay", async () => {
    const operations = (name, count) =>
      range(count)
        .map((i) => `${name},${i + 1},${i + 1}\n`)
        .join("");
    for (const [text, count] of [
      [`op,a,b\n${operations("product", 100)}${operations("sum", 100)}`, 200],
      [`op,a,b\n${operations("long division", 2)}${operations("sum", 3)}`, 5],
      [`op,a,b\n${operations("product", 3)}${operations("sum", 1)}`, 4],
      [`op,a,b\n${operations("sum", 3)}`, 3],
      ["q,a\nTotal of 2 and 3,5\ntotal,whole\n", 2],
      ["word,letters\napple,5\nfig,3\ntotal,5\n", 3],
    ]) {
      const { rows, messages } = await read(file("a.csv", text));
      expect([rows.length, messages]).toEqual([count, []]);
    }
  });

  it("failed formula is refused, unless the task does not use its column", async () => {
    const data = file("a.csv", "question,answer,share\nx,5,1\ny,7,#DIV/0!\n");
    await expect(read(data)).rejects.toThrow("line 3: #DIV/0! is a formula's error");
    expect((await read(data, { task: "math" })).rows).toHaveLength(2);
    await expect(read(data, { task: "math", columns: { question: "Round {share}." } })).rejects.toThrow(
      "line 3: #DIV/0!",
    );
  });

  it.each(["1.234", "1,234"])(
    "%s is ambiguous beside semicolons, unless its column has decimal points",
    async (figure) => {
      for (const task of [plainTask, "math"]) {
        await expect(read(file("a.csv", `question;answer\nx;5\ny;${figure}\n`), { task })).rejects.toThrow(
          `line 3: in a file with semicolons, ${figure} may be 1234 or a decimal. Write 1234 or 1.2340,`,
        );
        for (const text of [`question;answer\nx;0.5\ny;${figure}\n`, `question,answer\nx,5\ny,"${figure}"\n`]) {
          expect((await read(file("a.csv", text), { task })).rows[1].answer).toBe(figure);
        }
      }
    },
  );

  it("2.500 beside tabs is not graded as 2.5, unless its column has decimal points", async () => {
    const tsv = (...answers) =>
      file("a.tsv", `question\tanswer\n${answers.map((answer) => `q\t${answer}\n`).join("")}`);
    await expect(read(tsv(7, "2.500"), { task: "math" })).rejects.toThrow(
      "line 3: in a file with tabs, 2.500 may be 2500",
    );
    expect((await read(tsv(7, "2.500"))).rows).toHaveLength(2);
    for (const data of [tsv(0.5, "2.500"), tsv(7, "2,500")])
      expect((await read(data, { task: "math" })).rows).toHaveLength(2);
  });

  it("decimal commas reach a user's task as text, and are never graded as a list", async () => {
    const data = file("a.csv", "question;answer\nHalve $5$.;2,5\nq;1,234\n");
    expect((await read(data)).rows.map(({ answer }) => answer)).toEqual(["2,5", "1,234"]);
    await expect(read(data, { task: "math" })).rejects.toThrow(
      "line 2: in a file with semicolons, 2,5 may be a decimal",
    );
  });
});
