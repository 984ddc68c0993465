import { onTestFinished } from "vitest";
import { openChat } from "../../src/model/chat/chat.js";
import { openModel } from "../../src/model/hub/model.js";
import { ImageFeatures } from "../../src/model/vision/image-features.js";
import { microBatches, piecesOf } from "../../src/policy/micro-batches.js";
import { logProbsOf } from "../../src/policy/passes.js";
import { encodePrompt } from "../../src/setup/encode.js";
import { silent } from "../../src/util/events.js";
import { range } from "../../src/util/numbers.js";
import { dataFile, fixture } from "./files.js";
import { rowsOf } from "./tasks.js";

export const WHOLE = { most: 1e9, enough: 1e9 };

const asking = { prompt: (row) => row.prompt ?? row.question, rewards: {} };

export async function promptsOf(model, rows, settings = {}) {
  const files = await openModel(model, undefined, silent);
  const context = { chat: openChat(files, []), architecture: files.architecture, settings };
  const located = rows.map((row) => ({ ...row, images: row.images.map((name) => fixture("images", name)) }));
  const checked = await rowsOf(dataFile(located), { task: asking });
  return { chat: context.chat, prompts: checked.map((row) => encodePrompt(row, context)) };
}

export function imageFeatures(learner) {
  const made = new ImageFeatures(learner);
  onTestFinished(() => made[Symbol.dispose]());
  return made;
}

/** The log-probabilities of `tail` after each prompt, all in one batch. */
export async function tailLogProbs(model, prompts, tail, temperature) {
  const terms = prompts.map(({ tokens, views }) => [
    { tokens: [...tokens, ...tail], views, positions: range(tail.length, tokens.length) },
  ]);
  const [batch] = microBatches(terms, WHOLE);
  const features = await imageFeatures().compute(
    model,
    piecesOf([batch]).flatMap(({ views }) => views),
  );
  return logProbsOf(model, batch, temperature, { features });
}
