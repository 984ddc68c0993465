/** What a Python reward is given. A slow test checks the same files against TRL. */
import { spawn, spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { train } from "../../src/index.js";
import { dataFile, edited, file, fixture, json } from "../support/files.js";
import { jsonFile, jsonLinesFile, recorder, tableFile } from "../support/recording.js";
import { CLI, smallRun } from "../support/runs.js";
import { scoresOf } from "../support/tasks.js";

async function argumentsFor(data, settings) {
  const { rewardFuncs, calls } = recorder();
  await scoresOf(undefined, data, ["x", "y"], { rewardFuncs, ...settings });
  return calls()[0];
}

describe.runIf(spawnSync(process.env.PYTHON || "python3", ["-V"]).status === 0)("a Python reward", () => {
  it.each([jsonLinesFile, jsonFile])("gets JSON's values as `datasets` types them: %#", async (make) => {
    const columns = { gold: "Tests.10", large: "big", text: "{share}!" };
    expect(await argumentsFor(make(), { columns })).toMatchObject({
      answer: ["4.0", "5.0"],
      share: ["1.0", "0.5"],
      big: ["9007199254740993", "1"],
      tests: ["{'10': 'a', '2': 'b'}", "{'10': 'd', '2': 'c'}"],
      day: ["datetime.datetime(2020, 1, 2, 0, 0)", "datetime.datetime(2021, 1, 2, 3, 4, 5)"],
      list: ["[1.0, 2.0]", "[1.5]"],
      mixed: ["{'b': 1, 'a': 2.0}", "{'c': 3}"],
      extra: ["None", "7"],
      gap: ["None", "None"],
      gold: ["'a'", "'d'"],
      large: ["9007199254740993", "1"],
      text: ["'1!'", "'0.5!'"],
    });
  });

  it("gets a table's and Parquet's", async () => {
    expect(await argumentsFor(tableFile())).toMatchObject({
      id: ["7", "-2"],
      answer: ["4.0", "1000.0"],
      gap: ["1.0", "None"],
      flag: ["True", "False"],
      text: ["'1'", "'x'"],
    });
    expect(await argumentsFor(fixture("data/typed.parquet"))).toMatchObject({
      answer: ["4.0", "inf"],
      big: ["9007199254740993", "None"],
      tests: ["{'10': [1.0], '2': 3}", "{'10': [], '2': 4}"],
      blob: ["b'\\xff\\x00'", "b''"],
    });
  });

  it.runIf(process.env.GRPO_MA_PYTHON)("gets images for paths", async () => {
    vi.stubEnv("PYTHON", process.env.GRPO_MA_PYTHON);
    onTestFinished(() => void vi.unstubAllEnvs());
    const rows = '{"prompt": "a", "images": ["dot.png", "dot.png"]}\n{"prompt": "b", "images": []}';
    const folder = edited(dirname(file("dot.png", readFileSync(fixture("data/dot.png")))), { "rows.jsonl": rows });
    const { images } = await argumentsFor(`${folder}/rows.jsonl`);
    expect(images).toEqual([expect.stringMatching(/^\[(<image RGB \(3, 2\) \w+>(, )?){2}\]$/), "[]"]);
  });

  it("gets neither the template's <think> nor special tokens", async () => {
    const model = edited(fixture("qwen2", "model"), {
      "chat_template.jinja": "{{ messages[0].content }}{{ '<think>\\n' }}",
    });
    const special = json(model, "tokenizer.json").added_tokens.filter((token) => token.special);
    const settings = { model, algorithm: "grpo", thoughts: 16, maxThoughtTokens: 40, maxSteps: 1 };
    const { rewardFuncs, calls } = recorder();
    await train(smallRun({ ...settings, rewardFuncs }));
    const [{ completions, completion_ids }] = calls();
    const inner = completion_ids.flatMap((ids) => JSON.parse(ids).slice(0, -1));
    expect(special.some(({ id }) => inner.includes(id))).toBe(true);
    expect(completions.filter((text) => text.startsWith("<think>\\n", 1))).toEqual([]);
    expect(special.filter(({ content }) => completions.join().includes(content))).toEqual([]);
  });

  it("ends, with its children, when Node is killed while it hangs", async () => {
    const source = `import os, re, subprocess
def hangs(**_):
    print(os.getpid(), subprocess.Popen(["sleep", "60"]).pid, flush=True)
    re.match("(a+)+$", "a" * 31 + "b")`;
    const [data, predictions] = [dataFile([{ prompt: "a" }]), dataFile([{ row: 0, completion: "b" }])];
    const flags = ["--data", data, "--predictions", predictions, "--reward-funcs", `${file("r.py", source)}:hangs`];
    const child = spawn(process.execPath, [CLI, "score", ...flags]);
    let printed = "";
    child.stderr.on("data", (chunk) => (printed += chunk));
    await expect.poll(() => printed, { timeout: 60_000 }).toMatch(/^\d+ \d+\n/m);
    const isRunning = (pid) => existsSync(`/proc/${pid}`) && !/\) Z/.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
    const running = () =>
      printed
        .match(/^(\d+) (\d+)$/m)
        .slice(1)
        .filter(isRunning);
    expect(running()).toHaveLength(2);
    child.kill("SIGKILL");
    await expect.poll(running, { timeout: 5000 }).toEqual([]);
  });
});
