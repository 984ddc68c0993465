import { readdirSync } from "node:fs";
import { expect, it } from "vitest";
import { train } from "../../src/index.js";
import { dataFile, lines, scratch } from "../support/files.js";
import { start } from "../support/ranks.js";
import { ROWS, smallCommand } from "../support/runs.js";
import { mockVllm } from "../support/vllm-mock.js";

it.each([0, 1])(
  "ranks share their adapters on a mock vLLM server, and take one process's steps at staleness %i",
  async (maxStaleness) => {
    const [mock, vllmAdapterFolder] = [await mockVllm({ sharpness: 1.05 }), scratch()];
    const changes = {
      vllmAdapterFolder,
      maxStaleness,
      maxSteps: 2 + maxStaleness,
      promptsPerStep: 1,
      loraR: 2,
      adamEpsilon: 1e-3,
      evalData: dataFile(ROWS),
    };
    const { words, ...options } = smallCommand({ ...mock.options, ...changes });
    const { status, stderr } = await start([...words, "--nproc", "2"]).done;
    expect(status, stderr).toBe(0);
    expect(new Set(mock.sentTo("completions").map(({ model }) => model)).size).toBe(3);
    expect(readdirSync(vllmAdapterFolder)).toEqual([]);

    const alone = await train({ ...options, threads: undefined, out: scratch("alone") });
    const figures = (out, wrap) =>
      [...lines(out, "metrics.jsonl"), ...lines(out, "eval.jsonl")].map((line) =>
        Object.entries(line).flatMap(([name, value]) => (/time|num_tokens/.test(name) ? [] : [name, wrap(value ?? 0)])),
      );
    expect(figures(options.out, Number)).toEqual(figures(alone.out, (value) => expect.closeTo(value, 3)));
    expect(lines(options.out, "metrics.jsonl")[1]["sampling/sampling_logp_difference/mean"]).toBeGreaterThan(0.005);
  },
);
