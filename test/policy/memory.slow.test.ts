/** The memory budget: refusals against a mock of the Hub on the loopback address, and the peak of real processes. */
import { spawnSync } from "node:child_process";
import { hash } from "node:crypto";
import { once } from "node:events";
import { appendFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { beforeEach, describe, expect, it, onTestFinished, vi } from "vitest";
import { compare, evaluate, generate, inspect, loadModel, plan, sft, train } from "../../src/index.js";
import { weightShapes } from "../../src/model/architecture.js";
import { openModel } from "../../src/model/hub/model.js";
import { phraseOf } from "../../src/util/errors.js";
import { silent } from "../../src/util/events.js";
import { Random } from "../../src/util/random.js";
import { dataFile, edited, fixture, json, scratch } from "../support/files.js";
import { cli, letters, ROWS, smallCommand, smallRun } from "../support/runs.js";

const TINY = fixture("qwen2", "model");
const sized = (width, layers) => ({
  hidden_size: width,
  intermediate_size: 4 * width,
  num_hidden_layers: layers,
  num_attention_heads: width / 64,
  num_key_value_heads: width / 64,
  head_dim: 64,
  layer_types: undefined,
  max_position_embeddings: 8192,
  dtype: "bfloat16",
});
/** 403 million parameters, which take 0.81 GB. */
const LARGE = sized(1024, 24);

/** Serves the tiny model and the judge with other configs. It has no weights, and lists the requests for them. */
async function mockHub(configs) {
  const weightRequests = [];
  const server = createServer((request, response) => {
    const [, id, name] = request.url.match(/^\/(org\/\w+)\/resolve\/\w+\/(.*)/) ?? [];
    if (name?.includes(".safetensors")) weightRequests.push(id);
    if (!configs[id] || name.includes(".safetensors") || !existsSync(join(TINY, name)))
      return response.writeHead(404, { "x-error-code": "EntryNotFound" }).end();
    const config = JSON.stringify({ ...json(join(TINY, "config.json")), ...configs[id] });
    const bytes = name === "config.json" ? Buffer.from(config) : readFileSync(join(TINY, name));
    const etag = hash("sha1", Buffer.concat([Buffer.from(`blob ${bytes.length}\0`), bytes]));
    response.writeHead(200, { etag, "x-repo-commit": "ab".repeat(20), "content-length": bytes.length }).end(bytes);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  const home = scratch();
  const env = { HF_ENDPOINT: `http://127.0.0.1:${server.address().port}`, HF_HOME: home, HF_HUB_CACHE: home };
  for (const [name, value] of Object.entries({ ...env, HF_HUB_OFFLINE: "", HF_TOKEN: "", no_proxy: "*" }))
    vi.stubEnv(name, value);
  return weightRequests;
}

const failureOf = (work) => work.then(expect.unreachable, (error) => error);
const adviceIn = (error) => Object.fromEntries(phraseOf(error).options.map(({ key, value }) => [key, value]));

describe("a refusal", () => {
  // The plan counts the process's own memory, which here would be that of the test runner.
  beforeEach(() => void vi.spyOn(process.memoryUsage, "rss").mockReturnValue(0));

  const rows = ROWS.map((row) => ({ ...row, completion: "a b ".repeat(300) }));
  const common = () => ({ model: "org/large", task: letters, data: dataFile(rows), device: "cpu" });
  const run = (changes) => ({ ...common(), out: scratch("run"), ...changes });
  const COMMANDS = {
    train: (changes) => train(run(changes)),
    sft: (changes) => sft(run(changes)),
    eval: (changes) => evaluate({ ...common(), ...changes }),
    generate: (changes) => generate({ ...common(), ...changes }),
    inspect: (changes) => inspect({ ...common(), ...changes }),
    plan: (changes) => plan({ ...common(), ...changes }),
    loadModel: (changes) => loadModel({ model: "org/large", device: "cpu", ...changes }),
  };

  /** Checks that `start` is refused before any request for weights, and gets as far as that request on the advice. */
  async function followAdvice(start, changes, requests) {
    const refusal = await failureOf(start(changes));
    expect([refusal.code, requests], refusal.message).toEqual(["OUT_OF_MEMORY", []]);
    const advice = adviceIn(refusal);
    expect((await failureOf(start({ ...changes, ...advice }))).message).toContain("has no model.safetensors");
    expect(requests.length).toBeGreaterThan(0);
    vi.stubEnv("HF_HUB_CACHE", scratch());
    requests.length = 0;
    return advice;
  }

  it.each(Object.keys(COMMANDS))("of %s comes before any weight, and gives the least budget", async (name) => {
    const requests = await mockHub({ "org/large": LARGE });
    const advice = await followAdvice(COMMANDS[name], { memoryGb: 0.6 }, requests);
    expect(Object.keys(advice)).toEqual(["memoryGb"]);
    const less = await failureOf(COMMANDS[name]({ memoryGb: advice.memoryGb - 0.04 }));
    expect([less.code, requests]).toEqual(["OUT_OF_MEMORY", []]);
  });

  it("of compare's last arm comes before any weight of the first", async () => {
    const requests = await mockHub({ "org/large": LARGE });
    const study = run({ memoryGb: 12, validationSplit: 1, seeds: [0], loraR: [4, 2048] });
    expect([(await failureOf(compare(study))).message, requests]).toEqual([expect.stringContaining("needs about"), []]);
  });

  /** The budgets below were chosen for these settings, which only the commands that train have. */
  const paper = (name) =>
    name === "eval" ? {} : { loraR: 64, learningRate: 1e-5, promptsPerStep: 1, ...(name !== "sft" && { beta: 0.04 }) };

  it.each([
    ["train", { memoryGb: 1.6 }, "loraR"],
    ["train", { memoryGb: 2.5, thoughts: 8, answers: 8 }, "maxThoughtTokens"],
    ["train", { memoryGb: 1.7, thoughts: "auto", answers: "auto" }, "autoMaxThoughts"],
    ["train", { memoryGb: 1.6, algorithm: "grpo", thoughts: 16 }, "thoughts"],
    ["train", { memoryGb: 1.6, think: false }, "maxAnswerTokens"],
    ["train", { memoryGb: 4, usePeft: false }, "usePeft"],
    ["sft", { memoryGb: 2 }, "loraR"],
    ["eval", { memoryGb: 1.45 }, "maxThoughtTokens"],
    ["train", { memoryGb: 1 }, "loadIn8bit"],
    ["train", { memoryGb: 0.85, usePeft: false }, "loadIn4bit"],
    ["eval", { memoryGb: 0.8, loadIn8bit: true }, "loadIn4bit"],
    ["plan", { memoryGb: 3 }, "maxAnswerTokens"],
  ])("of %s with %j gives settings that fit", async (name, changes, key) => {
    const advice = await followAdvice(
      COMMANDS[name],
      { ...paper(name), ...changes },
      await mockHub({ "org/large": LARGE }),
    );
    expect(advice).toHaveProperty(key);
    expect(advice).not.toHaveProperty("memoryGb");
  });

  it("goes by the type that the config names", async () => {
    const requests = await mockHub({ "org/large": LARGE, "org/wide": { ...LARGE, dtype: "float32" } });
    const leastFor = async (model) => (await followAdvice(COMMANDS.eval, { model, memoryGb: 0.6 }, requests)).memoryGb;
    expect((await leastFor("org/wide")) - (await leastFor("org/large"))).toBeCloseTo(0.81, 1);
  });

  it("counts quantised weights, whether they are asked for or published", async () => {
    const published = { ...LARGE, quantization_config: { quant_method: "bitsandbytes", load_in_4bit: true } };
    const requests = await mockHub({ "org/large": LARGE, "org/packed": published });
    const leastFor = async (changes) =>
      (await followAdvice(COMMANDS.eval, { ...changes, memoryGb: 0.6 }, requests)).memoryGb;
    const packed = await leastFor({ loadIn4bit: true });
    // A parameter takes 4.5 bits in place of 16.
    expect((await leastFor({})) - packed).toBeCloseTo((0.403 * 11.5) / 8, 1);
    expect(await leastFor({ model: "org/packed" })).toBe(packed);
  });

  it.each(["train", "eval"])("of %s counts a reward model before its weights are downloaded", async (name) => {
    const judge = { ...LARGE, architectures: ["Qwen2ForSequenceClassification"] };
    const changes = { model: TINY, rewardFuncs: ["org/judge"], memoryGb: 1 };
    const advice = await followAdvice(COMMANDS[name], changes, await mockHub({ "org/judge": judge }));
    expect(advice.memoryGb).toBeGreaterThan(0.81 + 0.3);
  });

  it("advises only smaller passes where they are enough, since they leave the result as it is", async () => {
    const long = { data: dataFile([{ question: "a", completion: "a b ".repeat(1200) }]) };
    const requests = await mockHub({ "org/large": LARGE });
    const least = (await followAdvice(COMMANDS.sft, { ...long, memoryGb: 1 }, requests)).memoryGb;
    const advice = await followAdvice(COMMANDS.sft, { ...long, memoryGb: least - 0.1 }, requests);
    expect(Object.keys(advice)).toEqual(["microBatchTokens"]);
  });

  it("advises a resumed run no setting that it must keep", async () => {
    const options = smallRun({ loraR: 2048, maxSteps: 1, promptsPerStep: 1 });
    const { memoryGb } = adviceIn(await failureOf(train({ ...options, memoryGb: 0.1 })));
    const tight = { ...options, memoryGb: memoryGb - 0.035, maxSteps: 2 };
    expect(adviceIn(await failureOf(train(tight)))).toHaveProperty("loraR");
    await train(options);
    expect(adviceIn(await failureOf(train({ ...tight, resume: true })))).toEqual({ memoryGb });
  });

  it("meets a loaded model's prompt that is too long for the budget, and leaves the model usable", async () => {
    const options = { model: await randomModel(sized(256, 8)), device: "cpu", maxThoughtTokens: 2, maxAnswerTokens: 2 };
    using model = await loadModel({
      ...options,
      ...adviceIn(await failureOf(loadModel({ ...options, memoryGb: 0.1 }))),
    });
    expect((await failureOf(model.generate("a b ".repeat(1800)))).code).toBe("OUT_OF_MEMORY");
    expect(await model.generate("a b")).toBeTypeOf("string");
  });
});

/** Writes a model of this size whose weights repeat a short run of random bf16 values below 1/16. */
async function randomModel(size) {
  const folder = edited(TINY, { "config.json": size });
  const header = {};
  let end = 0;
  for (const [name, shape] of weightShapes((await openModel(folder, undefined, silent)).architecture)) {
    header[name] = { dtype: "BF16", shape, data_offsets: [end, end + shape.reduce((bytes, n) => bytes * n, 2)] };
    end = header[name].data_offsets[1];
  }
  const random = new Random(["weights"]);
  const values = Uint16Array.from(
    { length: 1009 },
    () => 0x8000 * random.integer(0, 1) + random.integer(0x3c00, 0x3d7f),
  );
  const text = Buffer.from(JSON.stringify(header));
  const parts = [Buffer.from(BigUint64Array.of(BigInt(text.length)).buffer), text];
  const path = join(folder, "model.safetensors");
  writeFileSync(path, Buffer.concat(parts));
  // The file is written in pieces, since a child's peak of memory starts at the size of the process that started it.
  const piece = Buffer.alloc(1000 * values.byteLength, Buffer.from(values.buffer));
  for (let at = 0; at < end; at += piece.length) appendFileSync(path, piece.subarray(0, end - at));
  return folder;
}

describe("the peak of resident memory", () => {
  it("stays under the budget when new tensors fit none of the holes that freed ones left", () => {
    const dist = (path) => JSON.stringify(pathToFileURL(join(import.meta.dirname, "../../dist/engine", path)));
    const script = `
      import { startEngine } from ${dist("runtime/engine.js")};
      import { scope } from ${dist("tensor/scope.js")};
      import { zeros } from ${dist("tensor/tensor.js")};
      await startEngine({ device: "cpu", dtype: "auto", memoryGb: 0.7 }, () => {});
      const megabytes = (count) => zeros([count * 250_000], "float32", "cpu");
      scope(() => {
        const tensors = Array.from({ length: 400 }, () => megabytes(1));
        for (const [i, tensor] of tensors.entries()) if (i % 10 > 0) tensor.free();
        for (let i = 0; i < 8; i++) megabytes(45);
      });
      console.log(process.resourceUsage().maxRSS * 1024);`;
    const { stdout, stderr } = spawnSync(process.execPath, ["--input-type=module", "-e", script], { encoding: "utf8" });
    // 400 MB are live at either time. With the holes kept there would be 760 MB, beside the process itself.
    expect(Number(stdout), stderr).toSatisfy((peak) => peak > 0.4e9 && peak < 0.7e9);
  });

  it.each([
    ["dense", sized(256, 16), 100, {}],
    ["trained", sized(256, 16), 1, { usePeft: false, loraR: undefined, learningRate: "auto", promptsPerStep: 1 }],
    ["4-bit", sized(1024, 8), 1, { loadIn4bit: true, maxSteps: 1, promptsPerStep: 1 }],
  ])(
    "stays under the least budget that a refusal advises, over steps, evaluations and checkpoints, with %s weights",
    async (_, size, words, more) => {
      const data = dataFile(ROWS.map((row) => ({ ...row, question: `${row.question} ${"a b ".repeat(words)}` })));
      const changes = { model: await randomModel(size), data, validationSplit: 2, loraR: 16, ...more };
      const args = smallCommand(changes).words.slice(2);
      const [, least] = cli([...args, "--memory-gb", 0.1]).stderr.match(/Pass --memory-gb ([\d.]+)/);
      const report =
        "data:text/javascript,process.on('exit',()=>console.error('peak:'+process.resourceUsage().maxRSS))";
      const { status, stderr } = cli([...args, "--memory-gb", least], { NODE_OPTIONS: `--import=${report}` });
      expect(status, stderr).toBe(0);
      expect(1024 * Number(stderr.match(/peak:(\d+)/)[1])).toBeLessThan(least * 1e9);
    },
  );
});
