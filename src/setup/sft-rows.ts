/** Which rows `sft` can teach: those with a completion, or the successful responses of an earlier run (CoT-SFT). */
import { join } from "node:path";
import { numberedLines } from "../data/formats/text.js";
import type { Size } from "../images/picture.js";
import type { Message } from "../model/chat/message.js";
import type { Tree, TreeNode } from "../rollout/tree.js";
import { leafPaths } from "../rollout/tree.js";
import { RunFolder } from "../run/run-folder.js";
import { accuracyOf } from "../scoring/metrics.js";
import type { Score } from "../scoring/task.js";
import { blame, UserError } from "../util/errors.js";
import { type Notify, warning } from "../util/events.js";
import { option, phrase } from "../util/phrase.js";
import type { Selection } from "./dataset.js";

export interface Success {
  row: number;
  text: string;
  /** The turns after the prompt, if the response is an episode. */
  turns?: Message[];
  /** The frame of the coordinates in the text, if it has any. */
  frame?: Size;
}

function isSuccess(leaf: TreeNode | undefined): boolean {
  return leaf?.finish === "eos" && (accuracyOf(leaf as Score) ?? 0) >= 1 && (leaf.rewards?.format ?? 1) >= 1;
}

/** The run's distinct responses that were right, ended their turn, earned any format reward and had no failed call. */
export async function successesOf(folder: string, { dataset, indices }: Selection): Promise<Success[]> {
  const config = new RunFolder(folder).config();
  if (config?.command !== "train")
    throw new UserError(phrase`${option("fromRun")} ${folder} is not the folder of a train run.`);
  if (config.digests.data !== dataset.digest)
    throw new UserError(
      phrase`${folder} was trained on other rows. Give the same ${option("data")} and ${option("columns")}.`,
    );
  const [path, allowed] = [join(folder, "rollouts.jsonl"), new Set(indices)];
  const found = new Map<string, Success>();
  for await (const [line, number] of numberedLines(path, Infinity)) {
    blame(`${path}, line ${number}`, () => {
      const { row, tree, frame } = JSON.parse(line) as { row: number; tree: Tree; frame?: Size };
      for (const nodes of allowed.has(row) ? leafPaths(tree) : []) {
        const text = nodes.map((node) => node.text).join("");
        const turns = nodes.flatMap((node) => node.messages ?? []);
        if (!isSuccess(nodes.at(-1)) || turns.some((turn) => turn.is_error)) continue;
        found.set(`${row} ${text}`, { row, text, frame, ...(turns.length > 0 && { turns }) });
      }
    });
  }
  if (found.size === 0) throw new UserError(`${folder} has no successful response to learn from.`);
  return [...found.values()];
}

/**
 * For --bad-rows skip: leaves out the rows that give `sft` nothing to teach. They keep their numbers, so that the other
 * commands find the same held-out rows.
 */
export function teachableRows({ dataset, indices }: Selection, notify: Notify): Selection {
  const skipped: string[] = [];
  const kept = indices.filter((index) => {
    const { data, task, place } = dataset.row(index);
    const { completion } = data;
    const isWritten = typeof completion === "string" ? completion.trim() : Array.isArray(completion) && completion[0];
    if (isWritten || (completion == null && task.task.demonstration)) return true;
    skipped.push(place);
    return false;
  });
  if (kept.length === 0) throw new UserError('sft needs a "completion" in some row, or a task with a demonstration.');
  if (skipped.length > 0) {
    const message = `Skipped ${skipped.length} of ${indices.length} rows, which have no "completion" to teach. The first is ${skipped[0]}.`;
    notify(warning(message));
  }
  return { dataset, indices: kept };
}
