/** The README.md of a model on the Hub. It holds no text of a row, and names no folder of this machine. */
import { basename } from "node:path";
import { stringify } from "yaml";
import type { ModelFiles } from "../model/hub/model.js";
import { nameOfRows } from "../run/format.js";
import { must } from "../util/errors.js";
import type { JsonObject } from "../util/files.js";
import { isFolder } from "../util/folders.js";
import { ollamaCaveats } from "./modelfile.js";
import type { Usage } from "./usage.js";

type Run = NonNullable<Usage["run"]>;

const SETTINGS =
  `task algorithm numGenerations thoughts answers promptsPerStep learningRate beta usePeft loraR loraAlpha temperature
  think responseForm tags maxThoughtTokens maxAnswerTokens seed`.split(/\s+/);

/** A fence of backticks that is longer than any in the text, so that the text cannot end it. */
function fence(text: string, least: number): string {
  return "`".repeat(Array.from(text.matchAll(/`+/g)).reduce((most, [run]) => Math.max(most, run.length + 1), least));
}

const block = (text: string, language = "text"): string => `${fence(text, 3)}${language}\n${text}\n${fence(text, 3)}`;

function code(value: unknown): string {
  const text = String(value).replace(/[\s\p{Cc}]+/gu, " ");
  return text.includes("`") ? `${fence(text, 1)} ${text} ${fence(text, 1)}` : `\`${text}\``;
}

function table(header: string[], rows: string[][]): string {
  const line = (cells: string[]): string => `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`;
  return [header, header.map(() => "---"), ...rows].map(line).join("\n");
}

/**
 * The metrics of an evaluation that the card may name. A line has `accuracy`, each reward and then `reward`, and after
 * them the task's own metrics. A user's task may name those after values of its rows, so only a built-in task's are shown.
 */
function publicMetrics(line: object, task: unknown): string[] {
  const names = Object.keys(line).filter((name) => name !== "step");
  const [from, to] = [names.indexOf("accuracy"), names.indexOf("reward")];
  const own = typeof task === "string" && /^[a-z][\w-]*$/.test(task) ? names.slice(to + 1) : [];
  return [...names.slice(from, to + 1), ...own.filter((name) => !name.includes("/"))];
}

function scores({ folder, step, settings }: Run): string[] {
  const { rows, rewardsEditedAt } = must(folder.config());
  const [before, after] = [0, step].map((at) => folder.evaluations().findLast((line) => line.step === at));
  if (!after) return ["This checkpoint was not evaluated."];
  const columns = before && rewardsEditedAt === undefined ? [before, after] : [after];
  const cell = (value: number | null | undefined): string => (value == null ? "" : String(Number(value.toFixed(4))));
  const sets = rows.evaluation.length > 1 ? rows.evaluation.map(({ set }) => set) : [undefined];
  const tables = sets.flatMap((set, i) => [
    `On the run's ${nameOfRows(rows, i)}${set === undefined ? "" : `, in the set ${code(set)}`}:`,
    table(
      ["metric", ...columns.map((line) => (line === before ? "before training" : `step ${step}`))],
      publicMetrics(after, settings.task).map((name) => [
        code(name),
        ...columns.map((line) => cell(line[set === undefined ? name : `${set}/${name}`])),
      ]),
    ),
  ]);
  const edited = ` The rewards were edited after step ${rewardsEditedAt}, so no score from before training is set beside them.`;
  return [
    ...tables,
    "These scores were measured before the export rounded any weight. " +
      `If they also chose the checkpoint, expect a little less on new rows.${rewardsEditedAt === undefined ? "" : edited}`,
  ];
}

/** The run's settings, without those of thoughts and tags if its responses had none. */
function settingsInUse({ folder, settings }: Run): JsonObject {
  if (settings.think !== false) return settings;
  const { thoughts, answers, algorithm, think, responseForm, tags, maxThoughtTokens: _, ...others } = settings;
  const shape = splitsAfterResult(settings) ? { algorithm, thoughts, answers } : { numGenerations: thoughts };
  return { ...others, ...shape, ...(!folder.config()?.hasOneSection && { think, responseForm, tags }) };
}

const splitsAfterResult = ({ algorithm, branchAfter }: JsonObject): boolean =>
  algorithm !== "grpo" && Array.isArray(branchAfter) && branchAfter.includes("result");

function methodOf({ folder, settings }: Run): string {
  if (folder.config()?.command === "sft") return "SFT";
  const splitsAfterThought = settings.algorithm !== "grpo" && settings.think !== false;
  return splitsAfterThought || splitsAfterResult(settings) ? "GRPO-MA" : "GRPO";
}

function settingsTable(run: Run): string {
  const settings = settingsInUse(run);
  const shown = (key: string): string => code(key === "task" ? basename(String(settings[key])) : settings[key]);
  const keys = SETTINGS.filter((key) => settings[key] !== undefined);
  return table(
    ["setting", "value"],
    keys.map((key) => [code(key), shown(key)]),
  );
}

function prompting({ systemPrompt, kwargs, tools, run }: Usage): string[] {
  const parts = ["Send messages through the model's chat template."];
  if (systemPrompt !== undefined) {
    parts.push("Where a conversation has no system message, the template adds this one:", block(systemPrompt));
  }
  if (Object.keys(kwargs).length > 0) {
    parts.push("It has these variables as its defaults:", block(JSON.stringify(kwargs), "json"));
  }
  if (tools) {
    const which = tools.length > 0 ? `these tools: ${tools.map(code).join(", ")}` : "tools that its prompts listed";
    parts.push(
      `It was trained to call ${which}. List them in each request as they were in training, and run its calls yourself.`,
    );
  }
  if (run?.settings.tags === "guided") {
    parts.push(
      "In training, the opening tags of each response were written for the model. It may not write them itself.",
    );
  }
  return parts;
}

function running(files: ModelFiles, gguf: GgufNames | undefined): string {
  if (gguf) {
    const word = (name: string): string => (/^[\w.-]+$/.test(name) ? name : `'${name.replaceAll("'", "'\\''")}'`);
    return block(`llama-server -m ${word(gguf.model)}\nollama create my-model -f ${word(gguf.modelfile)}`, "sh");
  }
  const lines = [
    "from transformers import pipeline",
    "",
    `model = pipeline("${pipelineOf(files)}", "FOLDER_OR_HUB_ID")`,
    `print(model(${files.architecture.vision ? "text=" : ""}[{"role": "user", "content": ${
      files.architecture.vision ? '[{"type": "image", "path": "…"}, {"type": "text", "text": "…"}]' : '"…"'
    }}]))`,
  ];
  return block(lines.join("\n"), "python");
}

const pipelineOf = ({ architecture }: ModelFiles): string =>
  architecture.vision ? "image-text-to-text" : "text-generation";

export interface GgufNames {
  model: string;
  modelfile: string;
}

export function modelCard(name: string, files: ModelFiles, usage: Usage, dtype: string, gguf?: GgufNames): string {
  const { run } = usage;
  const config = run?.folder.config();
  // A checkpoint of all the weights is a folder, and only the run knows what it began from.
  const base = String(config?.model ?? files.repository.id);
  const revision = config?.revision ?? files.repository.commit;
  const isOnHub = !base.startsWith("/") && !isFolder(base);
  const metadata = {
    ...(isOnHub && { base_model: base }),
    ...(!gguf && { library_name: "transformers" }),
    pipeline_tag: pipelineOf(files),
    tags: ["grpo-ma", ...(gguf ? ["gguf"] : [])],
  };
  const origin = isOnHub
    ? `${code(base)}${revision ? ` at revision ${code(revision)}` : ""}`
    : `the local model ${code(basename(base))}`;
  const made = run ? `trained for ${run.step} steps with ${methodOf(run)} by grpo-ma` : "exported by grpo-ma";
  const bits = files.quantization?.method === "bitsandbytes" ? files.quantization.bits : files.loadInBits;
  const rounded = bits ? ` The base model's linear layers were quantised to ${bits} bits first.` : "";
  const parts = [
    `---\n${stringify(metadata)}---`,
    `# ${code(name)}`,
    `This is ${origin}, ${made}, with weights in ${dtype}.${rounded} The base model's licence applies to it.`,
    "## How to prompt it",
    ...prompting(usage),
    "## How to run it",
    running(files, gguf),
    ...(gguf ? ollamaCaveats(usage) : []),
    ...(run ? ["## Scores", ...scores(run), "## Settings", settingsTable(run)] : []),
  ];
  return `${parts.join("\n\n")}\n`;
}
