/** Keeps what the report needs to show an evaluation's image rows. */
import { existsSync, rmSync } from "node:fs";
import { thumbnail } from "../images/decode.js";
import { type MarkedRow, type RowImages, rowImagesPath } from "../run/evaluated-pictures.js";
import { writePieces } from "../run/safe-files.js";
import { blameAsync, must } from "../util/errors.js";
import type { RunEvaluation } from "./evaluation.js";

/** The report has room for fewer images than this, and each takes memory until they are written. */
const MOST_PICTURED_ROWS = 5000;

/** The evaluation's rows, each with the marks that its task draws for the response. */
export async function markedRows({ rows, responses }: RunEvaluation): Promise<(() => MarkedRow)[]> {
  const marked: (() => MarkedRow)[] = [];
  for (const [i, { task, sample, source }] of responses.entries()) {
    const make = must(rows[i]);
    const draws = sample.images.length > 0 && task.task.marks !== undefined;
    const drawn = draws ? await blameAsync(source().place, async () => task.task.marks?.(sample)) : undefined;
    const marks = drawn?.filter(({ points }) => points.flat().every(Number.isFinite));
    marked.push(() => ({ ...make(), marks }));
  }
  return marked;
}

/** Writes small copies of the rows' images. Every evaluation has the same rows, so a run does this once. */
export async function keepImages(
  run: string,
  step: number,
  { rows, responses }: RunEvaluation,
  signal?: AbortSignal,
): Promise<void> {
  if (step > 0 && existsSync(rowImagesPath(run))) return;
  const lines: RowImages[] = [];
  for (const [i, { sample, source }] of responses.entries()) {
    if (sample.images.length === 0 || lines.length === MOST_PICTURED_ROWS) continue;
    signal?.throwIfAborted();
    const { set, row, place } = must(rows[i])();
    const small = source().images.map(async (image) => ({
      width: image.width,
      height: image.height,
      jpeg: await thumbnail(await image.draw()),
    }));
    lines.push({ set, row, images: await blameAsync(place, () => Promise.all(small)) });
  }
  // A folder whose run ended before its first step may hold the images of other rows.
  if (lines.length === 0) rmSync(rowImagesPath(run), { force: true });
  else
    writePieces(
      rowImagesPath(run),
      lines.map((line) => `${JSON.stringify(line)}\n`),
    );
}
