/** Each row's first image, with the truth and the model's answers drawn on it. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { drawMarks } from "../../images/marks.js";
import type { Mark } from "../../images/picture.js";
import type { Prompts } from "../../rollout/responses.js";
import type { ScoredSample } from "../../scoring/metrics.js";
import { blameAsync } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { buildFolder } from "../../util/folders.js";

/** Writes a PNG for each prompt into the new folder `out`. `groups` holds each prompt's responses. */
export function writePictures(
  out: string,
  prompts: Prompts,
  groups: readonly ScoredSample[][],
  notify: Notify,
): Promise<void> {
  return buildFolder(out, async (folder) => {
    for (const [position, group] of groups.entries()) {
      const {
        index,
        place,
        images: [image],
      } = prompts.row(position);
      if (!image) continue;
      const png = await blameAsync(place, async () => {
        const marks: Mark[] = [];
        for (const [i, { task, sample }] of group.entries()) {
          marks.push(...((await task.task.marks?.(sample)) ?? []).filter(({ role }) => i === 0 || role !== "truth"));
        }
        return drawMarks(await image.draw(), marks);
      });
      writeFileSync(join(folder, `row-${index}.png`), png);
      notify({ type: "progress", label: "pictures", done: position + 1, total: groups.length });
    }
  });
}
