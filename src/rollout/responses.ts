/** From a tree's leaves to the responses that rewards read. */
import { must } from "../base/errors.js";
import { DEFAULT_SECTIONS, splitResponse } from "../tasks/format.js";
import { scoreSample } from "../tasks/score.js";
import type { AnyRow, Sample, Score, Task } from "../tasks/task.js";
import type { TreeRequest, Vocabulary } from "./branches.js";
import { paths, type Tree, type TreeNode } from "./tree.js";

/** A row, ready for the model. */
export interface Prompt extends Omit<TreeRequest, "key"> {
  /** The row's number in its file, from 0. */
  index: number;
  row: AnyRow;
  place: string;
}

/** The text of the response that ends in the last of `path`. It is decoded whole, as a character may span two nodes. */
export function completionOf(path: readonly TreeNode[], started: string, vocabulary: Vocabulary): string {
  const tokens = path.flatMap((node) => node.tokens);
  return started + vocabulary.tokenizer.decode(path.at(-1)?.finish === "eos" ? tokens.slice(0, -1) : tokens);
}

export function leafPaths(tree: Tree): TreeNode[][] {
  return paths(tree).filter((path) => !path.at(-1)?.children);
}

/** Writes each leaf's rewards into it, and returns the scored samples in the leaves' order. */
export function scoreTree(task: Task, prompt: Prompt, tree: Tree, vocabulary: Vocabulary): Promise<(Sample & Score)[]> {
  // The empty answers under a thought that ended the turn are one response, which is scored once.
  const scores = new Map<TreeNode, Promise<Score>>();
  return Promise.all(
    leafPaths(tree).map(async (path) => {
      const completion = completionOf(path, prompt.started, vocabulary);
      const cutAt = prompt.started.length + must(path[0]).text.length;
      const sample = {
        row: prompt.row,
        ...splitResponse(completion, task.sections ?? DEFAULT_SECTIONS, cutAt),
        completion,
      };
      const last = must(path.findLast((node) => node.tokens.length > 0));
      if (!scores.has(last)) scores.set(last, scoreSample(task, sample, prompt.place));
      const score = await must(scores.get(last));
      Object.assign(must(path.at(-1)), score);
      return { ...sample, ...score };
    }),
  );
}
