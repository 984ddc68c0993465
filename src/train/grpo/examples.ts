/** The trees that a report shows, with their prompts and pictures. */

import { thumbnail } from "../../images/decode.js";
import type { Mark } from "../../images/picture.js";
import type { Vocabulary } from "../../rollout/branches.js";
import { type PromptTree, responseOf } from "../../rollout/responses.js";
import type { TreeNode } from "../../rollout/tree.js";
import { leafPaths } from "../../rollout/tree.js";
import { type ExampleLine, exampleLine } from "../../run/format.js";
import { blameAsync } from "../../util/errors.js";

/** Eight for each doubling of the count, so that a run of any length keeps about a hundred. */
export function isShown(rollout: number): boolean {
  return rollout % 2 ** Math.max(0, Math.floor(Math.log2(rollout)) - 3) === 0;
}

function readable({ tokens: _, logprobs: __, children, ...rest }: TreeNode): Record<string, unknown> {
  return { ...rest, children: children?.map(readable) };
}

export function exampleOf(step: number, { prompt, tree }: PromptTree, vocabulary: Vocabulary): Promise<ExampleLine> {
  return blameAsync(prompt.place, async () => {
    const marks: Mark[][] = [];
    for (const path of leafPaths(tree)) {
      const { reward = null, rewards = {} } = path.at(-1) ?? {};
      const { sample } = responseOf(prompt, path, vocabulary);
      const own = (await prompt.task.task.marks?.({ ...sample, reward, rewards })) ?? [];
      marks.push(own.filter(({ points }) => points.flat().every(Number.isFinite)));
    }
    const images = prompt.images.map(async (image) => ({
      width: image.width,
      height: image.height,
      jpeg: await thumbnail(await image.draw()),
    }));
    return exampleLine.parse({
      step,
      row: prompt.index,
      messages: prompt.messages,
      images: await Promise.all(images),
      truth: marks[0]?.filter(({ role }) => role === "truth"),
      marks: marks.map((own) => own.filter(({ role }) => role !== "truth")),
      tree: { children: tree.children.map(readable) },
    });
  });
}
