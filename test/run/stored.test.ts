/** Run folders that earlier versions wrote. scripts/store-run.mjs made them, and they never change. */
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { evaluate, report, train } from "../../src/index.js";
import { FORMAT_VERSION } from "../../src/run/format.js";
import { edited, fixture, json, lines } from "../support/files.js";

const names = readdirSync(fixture("runs")).filter((name) => !name.endsWith(".json"));

function copyOf(name) {
  const config = readFileSync(fixture("runs", name, "config.json"), "utf8");
  return edited(fixture("runs", name), { "config.json": config.replaceAll("FIXTURES", fixture()) });
}

it("has one of the current format", () => {
  expect(names.map((name) => json(fixture("runs", name), "config.json").formatVersion)).toContain(FORMAT_VERSION);
});

describe.each(names)("the stored run %s", (name) => {
  it("resumes as the version that wrote it did, and keeps its logs", async () => {
    const out = copyOf(name);
    await train({ out, resume: true, maxSteps: 5 });
    const { loss, kl, grad_norm, num_tokens } = json(fixture("runs", `${name}-next.json`));
    const close = (value) => expect.closeTo(value, 4);
    expect(lines(out, "metrics.jsonl")[3]).toMatchObject({
      step: 4,
      loss: close(loss),
      kl: close(kl),
      grad_norm: close(grad_norm),
      num_tokens,
    });
    for (const log of ["metrics.jsonl", "eval.jsonl", "rollouts.jsonl", "examples.jsonl"]) {
      const before = lines(fixture("runs", name, log));
      expect(lines(out, log).slice(0, -1).slice(0, before.length)).toEqual(before);
    }
  });

  it("gives the evaluation that it logged", async () => {
    const out = copyOf(name);
    const { metrics } = await evaluate({
      model: fixture("qwen2_5_vl", "model"),
      adapter: out,
      data: fixture("images", "rows.jsonl"),
    });
    expect({ step: 3, ...metrics }).toEqual(lines(out, "eval.jsonl").at(-1));
  });

  it("gets a report with its prompts and pictures", async () => {
    const folder = copyOf(name);
    expect(await report({ folder })).toEqual({ report: join(folder, "report.html") });
    const page = readFileSync(join(folder, "report.html"), "utf8");
    for (const { images, messages } of lines(folder, "examples.jsonl")) {
      expect(page).toContain(images[0].jpeg);
      expect(page).toContain(messages[0].content);
    }
  });
});
