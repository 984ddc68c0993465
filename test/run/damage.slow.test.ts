/** Whatever is damaged in a run's folder, resuming loses no file of weights and no line that could still be read. */
import { hash } from "node:crypto";
import { cpSync, readdirSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { train } from "../../src/index.js";
import { range } from "../../src/util/numbers.js";
import { Random } from "../../src/util/random.js";
import { dataFile, edited, fixture, lines, scratch } from "../support/files.js";
import { collector, contentOf, ROWS, smallRun } from "../support/runs.js";

const filesOf = (out) =>
  readdirSync(out, { recursive: true })
    .filter((name) => statSync(join(out, name)).isFile())
    .sort();

/** The checksum of each file of tensors, and each line of each log, wherever in the folder they are. */
function holdings(out) {
  return filesOf(out).flatMap((name) => {
    const bytes = readFileSync(join(out, name));
    if (name.endsWith(".safetensors")) return hash("sha256", bytes);
    return name.includes(".jsonl")
      ? bytes
          .toString("latin1")
          .split(/[\r\n]/)
          .filter(Boolean)
      : [];
  });
}

const DAMAGES = {
  remove: (path) => rmSync(path),
  cut: (path, random) => truncateSync(path, random.integer(0, Math.max(0, statSync(path).size - 2))),
  garble(path, random) {
    const bytes = readFileSync(path);
    // A JSON file has no checksum, so there the new byte is one that JSON cannot hold.
    const at = random.integer(0, Math.max(0, bytes.length - 1));
    bytes[at] = path.endsWith(".json") ? 0 : bytes[at] ^ (1 << random.integer(0, 7));
    writeFileSync(path, bytes);
  },
};

it("loses nothing, and either ends with an unbroken run's weights or refuses and changes nothing", async () => {
  const options = smallRun({
    adapter: fixture("qwen2", "adapter"),
    evalData: dataFile(ROWS.slice(0, 1)),
    evalSteps: 1,
    saveSteps: 2,
    promptsPerStep: 1,
    maxThoughtTokens: 3,
    maxAnswerTokens: 2,
    resume: true,
  });
  const whole = await train({ ...options, out: scratch("whole"), maxSteps: 5 });
  const { out: start } = await train({ ...options, maxSteps: 4 });
  const random = new Random(["damage"]);
  const pick = (items) => items[random.integer(0, items.length - 1)];
  const outcomes = { refused: 0, wentBack: 0, wentOn: 0 };
  for (const _ of range(60)) {
    const out = edited(start);
    // A killed run has lines past its last checkpoint, and a run with a limit has only one checkpoint.
    const gone = pick([[], [], [3, 4], [1, 2, 3], [1, 2, 3], [1, 2, 3, 4]]);
    for (const step of gone) rmSync(join(out, `checkpoint-${step}`), { recursive: true, force: true });
    const done = range(random.integer(1, 3)).map(() => {
      const [name, kind] = [
        pick(filesOf(out).filter((name) => /^checkpoint|\.jsonl$|^best/.test(name))),
        pick(Object.keys(DAMAGES)),
      ];
      DAMAGES[kind](join(out, name), random);
      return { name, kind };
    });
    const story = JSON.stringify({ gone, done });
    const [before, names, seen] = [holdings(out), filesOf(out), collector()];
    const result = await train({ ...options, out, maxSteps: 5 }, seen).catch((error) => error);
    const after = new Set(holdings(out));
    expect(
      before.filter((held) => !after.has(held)),
      story,
    ).toEqual([]);

    const sound = [...new Set(names.flatMap((name) => name.match(/^checkpoint-(\d)/)?.[1] ?? []))].filter(
      (step) => !done.some(({ name }) => name.startsWith(`checkpoint-${step}`)),
    );
    if (result instanceof Error) {
      expect([result.code, sound, filesOf(out)], `${story} ${result.stack}`).toEqual(["CANNOT_RESUME", [], names]);
      expect(
        done.some(({ name }) => result.message.includes(name.split("/").at(-1))),
        story,
      ).toBe(true);
      outcomes.refused++;
      continue;
    }
    expect(seen.messages, story).toContain(`Resuming after step ${sound.at(-1) ?? 0}.`);
    const [weights, logs] = contentOf({ ...result, out: result.checkpoint });
    expect([weights, logs], story).toEqual(contentOf({ ...whole, out: whole.checkpoint }));
    if (!done.some(({ name }) => name.endsWith(".jsonl"))) expect(contentOf(result), story).toEqual(contentOf(whole));
    const steps = lines(out, "metrics.jsonl").map(({ step }) => step);
    expect(steps, story).toEqual([...new Set(steps)].sort());
    outcomes[sound.at(-1) === "4" ? "wentOn" : "wentBack"]++;
  }
  expect(Math.min(...Object.values(outcomes))).toBeGreaterThan(4);
});

it("sets aside what lies past a lower number of steps, and leaves a run that is past it as it is", async () => {
  const options = smallRun({ maxSteps: 3, saveSteps: 2, loraR: 2, resume: true });
  const { out } = await train(options);
  const before = holdings(out);
  expect((await train({ ...options, maxSteps: 1 })).step).toBe(3);
  expect(holdings(out)).toEqual(before);

  const kept = scratch("kept");
  rmSync(join(out, "checkpoint-3/optimizer.safetensors"));
  cpSync(out, kept, { recursive: true });
  expect((await train({ ...options, maxSteps: 2 })).step).toBe(2);
  expect(holdings(out).sort()).toEqual(holdings(kept).sort());
  expect(lines(out, "metrics.jsonl.set-aside").map(({ step }) => step)).toEqual([3]);
});
