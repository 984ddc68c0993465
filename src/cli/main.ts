#!/usr/bin/env node
import { createRequire } from "node:module";
import { InvalidArgumentError, type Command as Parser, program } from "commander";
import { compare } from "../commands/compare.js";
import { doctor } from "../commands/doctor.js";
import { evaluate } from "../commands/eval.js";
import { exportModel } from "../commands/export.js";
import { generate } from "../commands/generate.js";
import { init } from "../commands/init.js";
import { inspect } from "../commands/inspect.js";
import { plan } from "../commands/plan.js";
import { report } from "../commands/report.js";
import { score } from "../commands/score.js";
import { type ServeOptions, serve } from "../commands/serve.js";
import { sft } from "../commands/sft.js";
import { train } from "../commands/train.js";
import type { Command } from "../config/schema.js";
import { launch } from "../engine/distributed/launch.js";
import { rankEnvironment } from "../engine/runtime/rank-environment.js";
import { shellWord } from "../rollout/vllm/serve-command.js";
import type { RunResult } from "../run/run-result.js";
import { phraseOf, UserError } from "../util/errors.js";
import type { Hooks, ProgressEvent } from "../util/events.js";
import type { JsonObject } from "../util/files.js";
import { addFlags } from "./arguments.js";
import { COMMON_GROUP } from "./flags.js";
import { ProgressPrinter, printable } from "./progress.js";
import {
  diagnosisText,
  evaluationText,
  exportText,
  generationText,
  inspectionText,
  planText,
  reportText,
  runText,
  scoresText,
} from "./results.js";
import { Interrupted, interruption } from "./signals.js";

const ON_RANKS: Command[] = ["train", "sft", "eval"];

/** Exits as soon as the lines are written or their reader has gone, since a task may have left timers or sockets open. */
function exitWith(status: number, stream: NodeJS.WriteStream, lines: string[]): void {
  stream.on("error", () => {}).write(lines.map((line) => `${line}\n`).join(""), () => process.exit(status));
}

/** A command that is printed for the user to paste must start as theirs did. npx sets this variable. */
const pasteable = (line: string): string =>
  process.env.npm_command === "exec" ? line.replace(/^ {2}(?=grpo-ma )/, "  npx ") : line;

function processCount(text: string): number {
  if (!/^[1-9]\d{0,2}$/.test(text)) throw new InvalidArgumentError("Give a whole number from 1 to 999.");
  return Number(text);
}

function withArgument(name: Command, command: Parser): Parser {
  return name === "report"
    ? command.argument("<folder>", "Folder of a run or a comparison")
    : command.argument("[recipe]", "YAML or JSON file of settings; flags win");
}

function define<Result>(
  name: Command,
  summary: string,
  run: (options: never, hooks: Hooks) => Promise<Result>,
  toText: (result: Result, options: JsonObject) => string[],
  hasFailed: (result: Result) => boolean = () => false,
): void {
  const command = withArgument(name, program.command(name).description(summary));
  const readOptions = addFlags(command, name);
  if (ON_RANKS.includes(name)) {
    command.optionsGroup("Machine:").option("--nproc <n>", "Processes to start on this machine", processCount);
  }
  command.optionsGroup(COMMON_GROUP);
  if (name !== "serve") command.option("--json", "Print the result as JSON");
  command.helpOption("-h, --help", "Show this help");
  command.action(async (_: unknown, { json, nproc = 1 }: JsonObject) => {
    if (nproc !== 1) process.exit(await launch(Number(nproc), [...process.argv.slice(2), "--nproc", "1"]));
    const ranks = rankEnvironment();
    if (ranks && !ON_RANKS.includes(name))
      throw new UserError(`${name} runs in one process, but WORLD_SIZE is ${ranks.size}.`);
    using printer = new ProgressPrinter();
    const { signal, arm } = interruption();
    const onProgress = (event: ProgressEvent): void => {
      if (event.type === "progress" && event.label === "step") arm();
      if (!ranks?.rank) printer.print(event);
    };
    const options = readOptions(onProgress);
    const result = await run(options as never, { onProgress, signal });
    printer[Symbol.dispose]();
    exitWith(
      hasFailed(result) ? 1 : 0,
      process.stdout,
      ranks?.rank ? [] : json ? [JSON.stringify(result)] : toText(result, options),
    );
  });
}

/** A server has nothing to save, so a signal simply ends the process. */
async function serveUntilStopped(options: ServeOptions, hooks: Hooks): Promise<never> {
  const { baseURL } = await serve(options, hooks);
  process.stdout.write(`${baseURL}\n`);
  return new Promise(() => {});
}

program
  .name("grpo-ma")
  .description("Teach a Hugging Face model a task that you can score. Begin with `grpo-ma init`.")
  .version(createRequire(import.meta.url)("../../package.json").version);
program
  .command("init")
  .description("Write a small task, its data and a recipe, to start from")
  .argument("[folder]", "Where to write them", ".")
  .action((folder: string) => {
    const written = `Wrote ${init(folder).join(", ")}. To train:`;
    const move = folder === "." ? [] : [`  cd ${shellWord(folder)}`];
    exitWith(0, process.stdout, [written, ...move, pasteable("  grpo-ma train recipe.yaml")].map(printable));
  });
const endOfRun = (result: RunResult): string[] => runText(result).map(pasteable);
define("train", "Fine-tune a model on a task's rewards", train, endOfRun);
define("sft", "Fine-tune a model on written responses", sft, endOfRun);
define("eval", "Score a model: greedy accuracy, and pass@k", evaluate, evaluationText);
define("generate", "Sample responses", generate, generationText);
define("score", "Score written responses, with no model", score, scoresText);
define("inspect", "Show what train would do, and write nothing", inspect, inspectionText);
define("plan", "Recommend the shape of the trees, from a pilot", plan, planText);
define("compare", "Run named arms over several seeds, and tabulate them", compare, reportText);
define("report", "Write the HTML report of a run or a comparison", report, reportText);
define("export", "Write a model for Transformers, vLLM, llama.cpp or Ollama", exportModel, exportText);
define("serve", "Answer requests of OpenAI's Chat Completions API", serveUntilStopped, () => []);
define("doctor", "Check that this machine can train", doctor, diagnosisText, ({ ok }) => !ok);

try {
  await program.parseAsync();
} catch (error) {
  const who = Number(process.env.RANK) > 0 ? ` on rank ${Number(process.env.RANK)}` : "";
  if (error instanceof Interrupted) exitWith(error.status, process.stderr, who ? [] : [error.message]);
  // An error with a system call is about the user's files or disk, and its message names them.
  else if (error instanceof UserError || (error instanceof Error && "syscall" in error)) {
    exitWith(1, process.stderr, [`Error${who}: ${printable(phraseOf(error).withFlags())}`]);
  } else throw error;
}
