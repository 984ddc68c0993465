/** No error loses a whole step, and no damaged file is trusted. */
import { appendFileSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { runText } from "../../src/cli/results.js";
import { evaluate, exportModel, generate, train, UserError } from "../../src/index.js";
import { dataFile, edited, file, fixture, json, lines, scratch } from "../support/files.js";
import { collector, contentOf, letters, ROWS, smallRun } from "../support/runs.js";

const tiny = (changes) =>
  smallRun({ maxSteps: 3, loraR: 2, promptsPerStep: 1, maxThoughtTokens: 3, maxAnswerTokens: 2, ...changes });
const checkpoints = (out) => readdirSync(out).filter((name) => name.startsWith("checkpoint"));
const copy = (out) => edited(out);

function zero(path, from, count) {
  const bytes = readFileSync(path);
  writeFileSync(
    path,
    bytes.fill(0, from < 0 ? bytes.length + from : from, (from < 0 ? bytes.length + from : from) + count),
  );
}

/** A task whose reward fails once `steps` steps are logged. */
function failingAfter(steps) {
  let done = 0;
  const accuracy = (sample) => (done >= steps ? Promise.reject(new Error("down")) : letters.rewards.accuracy(sample));
  const onMetrics = ({ step }) => {
    done = step;
  };
  return [{ ...letters, rewards: { accuracy } }, { onMetrics }];
}

describe("an error after a whole step", () => {
  it("saves that step and says so, from a reward, an evaluation or a hook", async () => {
    const options = tiny({ evalData: dataFile(ROWS.slice(0, 2)), evalSteps: 2 });
    const whole = contentOf(await train(options));
    const own = Object.assign(new RangeError("mine"), { code: "MINE" });
    const atStep2 = (event) => event.label === "step" && event.done === 2;
    const cases = [
      [1, ...failingAfter(1)],
      [2, ...failingAfter(2)],
      [2, letters, { onMetrics: ({ step }) => step === 2 && Promise.reject(own) }, own],
      [2, letters, { onProgress: async (event) => atStep2(event) && Promise.reject(own) }, own],
    ];
    for (const [step, task, hooks, thrown] of cases) {
      const out = scratch("run");
      const error = await train({ ...options, task, out }, hooks).catch((caught) => caught);
      if (thrown) expect(error).toBe(thrown);
      else expect(error).toBeInstanceOf(UserError);
      expect(error.message).toMatch(
        new RegExp(`^[^\n]*(down|mine)[^\n]*\nSaved step ${step}. Pass \`resume: true\` to go on.$`),
      );
      const seen = collector();
      expect(contentOf(await train({ ...options, out, resume: true }, seen))).toEqual(whole);
      expect(seen.messages).toContain(`Resuming after step ${step}.`);
    }
  });

  it("saves it when an image is deleted", async () => {
    const images = ["palette.png", "alpha.png"].map((name) => file(name, readFileSync(fixture("images", name))));
    const data = dataFile(images.map((image) => ({ question: "a", image })));
    const options = tiny({ model: fixture("qwen2_5_vl", "model"), data });
    const onMetrics = () => images.map((image) => rmSync(image));
    await expect(train(options, { onMetrics })).rejects.toThrow(/\.png.*\nSaved step 1\./s);
    expect(checkpoints(options.out)).toEqual(["checkpoint-1"]);
  });

  it("leaves an abort's reason, and what is no error, as they came", async () => {
    const [controller, reason] = [new AbortController(), new Error("enough")];
    for (const [thrown, hooks] of [
      [reason, { signal: controller.signal, onMetrics: () => controller.abort(reason) }],
      ["text", { onMetrics: () => Promise.reject("text") }],
    ]) {
      const seen = collector();
      await expect(train(tiny(), { ...seen, ...hooks })).rejects.toBe(thrown);
      expect(seen.messages).toContain("Saved step 1. Pass `resume: true` to go on.");
    }
    expect(reason.message).toBe("enough");
  });
});

it("ends any call whose async onProgress rejects", async () => {
  const { model, task, data } = tiny();
  const onProgress = () => Promise.reject(new Error("no socket"));
  for (const call of [evaluate, generate])
    await expect(call({ model, task, data, maxThoughtTokens: 2, maxAnswerTokens: 2 }, { onProgress })).rejects.toThrow(
      "no socket",
    );
});

it("saves by the clock, and keeps of those only what later ones have not replaced", async () => {
  const options = tiny({ maxSteps: 6, saveSteps: 4, saveMinutes: 1e-9 });
  const seen = [];
  await train(options, {
    onMetrics: () => void seen.push(checkpoints(options.out).join().replaceAll("checkpoint-", "")),
  });
  expect(seen).toEqual(["", "1", "1,2", "2,3", "3,4", "4,5"]);
  expect(checkpoints(options.out)).toEqual(["checkpoint-4", "checkpoint-6"]);
});

it.each([false, true])("starts afresh with corrected data after a crash before step 1 (resume: %s)", async (resume) => {
  const options = tiny({ resume, maxSteps: undefined, evalData: dataFile(ROWS.slice(0, 1)) });
  let calls = 0;
  const task = { ...letters, rewards: { accuracy: () => (calls++ === 0 ? 1 : Promise.reject(new Error("down"))) } };
  await expect(train({ ...options, task })).rejects.toThrow(/down$/);
  const { step, evaluations } = await train({ ...options, data: dataFile(ROWS.slice(1, 3)) });
  expect([step, evaluations.map((line) => line.step)]).toEqual([2, [0, 2]]);
});

describe("damage", () => {
  const adapter = "checkpoint-3/adapter_model.safetensors";

  it("makes resuming give way to the checkpoint before, with a warning", async () => {
    const options = tiny({ saveSteps: 1 });
    const whole = await train(options);
    for (const [name, damage] of [
      [adapter, (path) => zero(path, -2000, 1000)],
      [adapter, (path) => zero(path, 0, 100)],
      ["checkpoint-3/optimizer.safetensors", (path) => zero(path, -2000, 1000)],
      ["checkpoint-3/adapter_config.json", (path) => zero(path, 0, 20)],
      ["checkpoint-3/optimizer.safetensors", rmSync],
      ["checkpoint-3/state.json", rmSync],
    ]) {
      const [out, seen] = [copy(whole.out), collector()];
      damage(join(out, name));
      const weights = readFileSync(join(out, adapter));
      expect(contentOf(await train({ ...options, out, resume: true }, seen))).toEqual(contentOf(whole));
      expect(seen.messages.slice(0, 2)).toEqual([
        expect.stringMatching(new RegExp(`^Passing over checkpoint-3, .*${name.split("/").at(-1)}`)),
        "Resuming after step 2.",
      ]);
      expect(readFileSync(join(out, "checkpoint-3.set-aside/adapter_model.safetensors")).equals(weights)).toBe(true);
    }
  });

  it("in a log costs only its line, which is set aside, and no checkpoint", async () => {
    const options = tiny({ resume: true, saveSteps: 1 });
    const { out: whole } = await train(options);
    const text = readFileSync(join(whole, "metrics.jsonl"), "utf8");
    for (const garbled of ['{"step":2\0', '{"step":7,', '{"step":0,']) {
      const out = edited(whole, { "metrics.jsonl": text.replace('{"step":2,', garbled), "rollouts.jsonl": null });
      const seen = collector();
      await train({ ...options, out, maxSteps: 4 }, seen);
      expect(seen.messages.slice(0, 2)).toEqual([
        expect.stringContaining("metrics.jsonl has damaged lines"),
        "Resuming after step 3.",
      ]);
      expect(lines(out, "metrics.jsonl").map(({ step }) => step)).toEqual([1, 3, 4]);
      expect(readFileSync(join(out, "metrics.jsonl.set-aside"), "utf8")).toContain(garbled);
    }
  });

  it.each(["optimizer.safetensors", "state.json"])("leaves the only checkpoint usable without its %s", async (name) => {
    const options = tiny({ resume: true, maxSteps: 1 });
    const { out, checkpoint } = await train(options);
    rmSync(join(checkpoint, name));
    const before = contentOf({ out, checkpoint });
    expect((await train(options)).checkpoint).toBe(checkpoint);
    await expect(train({ ...options, maxSteps: 2 })).rejects.toThrow(
      `in checkpoint-1, ${name} is missing. Nothing has been changed. To train the weights further with a new optimizer, pass \`model: "${checkpoint}"\``,
    );
    expect(contentOf({ out, checkpoint })).toEqual(before);
    expect((await train({ ...options, model: out, out: scratch("next") })).step).toBe(1);
  });

  it("does not cost the best checkpoint its place under a limit", async () => {
    let score = 1000;
    const task = { ...letters, rewards: { accuracy: () => score-- } };
    const evalData = dataFile([{ question: "b" }]);
    const options = tiny({ task, evalData, evalSteps: 1, saveTotalLimit: 1, resume: true });
    const { out } = await train(options);
    rmSync(join(out, "eval.jsonl"));
    rmSync(join(out, "checkpoint-1/optimizer.safetensors"));
    expect((await train({ ...options, maxSteps: 4 })).best.step).toBe(1);
    expect(checkpoints(out)).toEqual(["checkpoint-1", "checkpoint-4"]);
  });

  it("is found in the header of a checkpoint that has no checksums", async () => {
    const options = tiny({ saveSteps: 1, resume: true });
    const out = edited((await train(options)).out, { "checkpoint-3/state.json": { checksums: undefined } });
    zero(join(out, adapter), 0, 100);
    const seen = collector();
    await train({ ...options, out }, seen);
    expect(seen.messages).toContain("Resuming after step 2.");
  });

  it("makes --model RUN give way too, and refuses the checkpoint by its own name", async () => {
    const { out, checkpoint } = await train(tiny({ saveSteps: 1 }));
    zero(join(out, adapter), -2000, 1000);
    const weights = async (model, hooks) =>
      readFileSync(join((await exportModel({ model, out: scratch("model") }, hooks)).out, "model.safetensors"));
    const seen = collector();
    expect((await weights(out, seen)).equals(await weights(join(out, "checkpoint-2")))).toBe(true);
    expect(seen.messages).toEqual([expect.stringContaining("Passing over checkpoint-3")]);
    await expect(weights(checkpoint)).rejects.toThrow("adapter_model.safetensors does not match its checksum");
  });
});

describe("what a run depends on", () => {
  it("warns of an edited task, and refuses changed weights", async () => {
    const [task, model] = [scratch("task.mjs"), copy(fixture("qwen2", "model"))];
    writeFileSync(
      task,
      "export default { prompt: (row) => row.question, rewards: { accuracy: (s) => s.completion.length } };",
    );
    const options = tiny({ task, model, maxSteps: 1, resume: true });
    await train(options);
    appendFileSync(task, "\n// edited\n");
    const seen = collector();
    await train({ ...options, maxSteps: 2 }, seen);
    expect(seen.messages[0]).toContain(`${task} has been edited`);
    zero(join(model, "model.safetensors"), -100, 8);
    await expect(train(options)).rejects.toThrow(`the weights of ${model} have changed`);
  });

  it("keeps its date", async () => {
    const template = "{{ strftime_now('%d %B %Y') }} {{ messages[0].content }}";
    const options = tiny({ model: edited(fixture("qwen2", "model"), { "chat_template.jinja": template }) });
    vi.useFakeTimers({ toFake: ["Date"], now: new Date(2026, 2, 1, 23, 59) });
    onTestFinished(() => vi.useRealTimers());
    const whole = contentOf(await train({ ...options, out: scratch("whole") }));
    await train({ ...options, maxSteps: 1 });
    vi.setSystemTime(new Date(2026, 2, 2, 9, 0));
    expect(contentOf(await train({ ...options, resume: true }))).toEqual(whole);
    expect(contentOf(await train({ ...options, out: scratch("later") }))).not.toEqual(whole);
  });
});

it.each([
  [true, { metric: "accuracy", before: 1, after: 0.5 }],
  [false, undefined],
])("says if a run made the model worse (greater is better: %s)", async (greaterIsBetter, worse) => {
  let calls = 0;
  const task = { ...letters, rewards: { accuracy: () => (calls++ === 0 ? 1 : 0.5) } };
  const seen = collector();
  const run = await train(tiny({ task, greaterIsBetter, maxSteps: 1, evalData: dataFile(ROWS.slice(0, 1)) }), seen);
  const exported = await exportModel({ model: run.out, out: scratch("model") }, seen);
  expect([run.best.step, run.worse, exported.worse]).toEqual([1, worse, worse]);
  expect(readdirSync(exported.out)).toContain("model.safetensors");
  expect(seen.messages.filter((message) => message.includes("made the model worse"))).toHaveLength(worse ? 2 : 0);
  expect(runText(run).join("\n")).toMatch(worse ? /^Keep the model that you began with/m : /^Use checkpoint-1/m);
});

describe("training from a run", () => {
  it("is suggested by a refused resume, inherits the response settings, and says which", async () => {
    const first = tiny({ maxSteps: 1, tags: "guided", systemPrompt: "Be brief.", resume: true });
    await train(first);
    await expect(train({ ...first, beta: 0 })).rejects.toThrow(`pass \`model: "${first.out}"\``);
    const seen = collector();
    const { task, data } = first;
    const next = { model: first.out, task, data, out: scratch("next"), maxSteps: 1, maxAnswerTokens: 1, beta: 0 };
    await train(next, seen);
    const inherited = { tags: "guided", systemPrompt: "Be brief.", maxThoughtTokens: 3, maxAnswerTokens: 1 };
    expect(json(next.out, "config.json")).toMatchObject(inherited);
    expect(seen.messages[0].match(/(?<=`)\w+/g).sort()).toEqual(["maxThoughtTokens", "systemPrompt", "tags"]);
  });

  it("keeps its thoughts where the options need them", async () => {
    const { out } = await train(tiny({ maxSteps: 1, think: false }));
    const next = await train(tiny({ model: out, maxSteps: 1, answers: "auto" }));
    expect(json(next.out, "config.json").think).toBe(true);
  });
});

it("warns of a setting that has no effect", async () => {
  const seen = collector();
  await train(tiny({ maxSteps: 1, algorithm: "grpo", answers: 2 }), seen);
  expect(seen.messages).toContain('`answers` has no effect with `algorithm: "grpo"`.');
});

it("refuses an absurd number of prompts a step", async () => {
  await expect(train(tiny({ promptsPerStep: 1e8 }))).rejects.toThrow("`promptsPerStep`");
});
