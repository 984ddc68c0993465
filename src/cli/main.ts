#!/usr/bin/env node
import { createRequire } from "node:module";
import { program } from "commander";
import type { JsonObject } from "../base/files.js";
import { readRecipe } from "../config/recipe.js";
import type { Command } from "../config/schema.js";
import { evaluate, exportModel, generate, type Hooks, inspect, score, sft, train, UserError } from "../index.js";
import { flagsOf } from "./flags.js";
import { ProgressPrinter, printable } from "./progress.js";
import { evaluationText, exportText, generationText, inspectionText, runText, scoresText } from "./results.js";

/** A task may have left timers or sockets open, so exit as soon as the text is out, or its reader has gone. */
function exitWith(status: number, stream: NodeJS.WriteStream, text: string): void {
  stream.on("error", () => {}).write(`${text}\n`, () => process.exit(status));
}

function define<Result>(
  name: Command,
  summary: string,
  run: (options: never, hooks: Hooks) => Promise<Result>,
  toText: (result: Result, options: JsonObject) => string[],
): void {
  const command = program
    .command(name)
    .description(summary)
    .argument("[recipe]", "YAML or JSON file of settings; flags win");
  for (const flag of flagsOf(name)) command.addOption(flag);
  command.option("--json", "Print the result as JSON");
  command.action(async (recipe: string | undefined, { json, ...flags }: JsonObject) => {
    const options = { ...(recipe === undefined ? {} : readRecipe(recipe, name)), ...flags };
    using printer = new ProgressPrinter();
    const result = await run(options as never, { onProgress: printer.print });
    printer[Symbol.dispose]();
    exitWith(0, process.stdout, json ? JSON.stringify(result) : toText(result, options).join("\n"));
  });
}

program
  .name("grpo-ma")
  .description("Fine-tune Hugging Face language models with GRPO-MA: K thoughts a prompt, M answers a thought.")
  .version(createRequire(import.meta.url)("../../package.json").version);
define("train", "Fine-tune a model on a task's rewards", train, runText);
define("sft", "Fine-tune a model on written responses", sft, runText);
define("eval", "Score a model: greedy accuracy, and pass@k", evaluate, evaluationText);
define("generate", "Sample responses", generate, generationText);
define("score", "Score written responses, with no model", score, scoresText);
define("inspect", "Show what train would do, and write nothing", inspect, inspectionText);
define("export", "Write a Hugging Face model with the adapter merged in", exportModel, exportText);

try {
  await program.parseAsync();
} catch (error) {
  // An error with a system call is about the user's files or disk, and its message names them.
  if (!(error instanceof UserError || (error instanceof Error && "syscall" in error))) throw error;
  exitWith(1, process.stderr, `Error: ${printable(error.message)}`);
}
