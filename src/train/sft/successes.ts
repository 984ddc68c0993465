/** The successful responses of an earlier run, which CoT-SFT learns from. */
import { join } from "node:path";
import { numberedLines } from "../../data/formats/text.js";
import type { Size } from "../../images/picture.js";
import type { Message } from "../../model/chat/message.js";
import type { Tree, TreeNode } from "../../rollout/tree.js";
import { leafPaths } from "../../rollout/tree.js";
import { RunFolder } from "../../run/run-folder.js";
import { accuracyOf } from "../../scoring/reward-values.js";
import type { Score } from "../../scoring/task.js";
import type { Selection } from "../../setup/dataset.js";
import { blame, UserError } from "../../util/errors.js";

export interface Success {
  row: number;
  text: string;
  /** If it is an episode. */
  turns?: Message[];
  /** The frame of the coordinates in the text, if it has any. */
  frame?: Size;
}

function isSuccess(leaf: TreeNode | undefined): boolean {
  return leaf?.finish === "eos" && (accuracyOf(leaf as Score) ?? 0) >= 1 && (leaf.rewards?.format ?? 1) >= 1;
}

/** The distinct responses that ended their turn, were right and, where the task has a format reward, earned it, and had no failed call. */
export async function successesOf(folder: string, { dataset, indices }: Selection): Promise<Success[]> {
  const config = new RunFolder(folder).config();
  if (config?.command !== "train") throw new UserError(`--from-run ${folder} is not the folder of a train run.`);
  if (config.digests.data !== dataset.digest)
    throw new UserError(`${folder} was trained on other rows. Give the same --data and --columns.`);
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
