/** What a run keeps to show its evaluated image rows without the data: small copies of the images, and marks on them. */
import { join } from "node:path";
import { z } from "zod";
import { EVALUATIONS_FOLDER, evaluatedRow } from "./evaluated-rows.js";
import { mark, storedImage } from "./format.js";

/**
 * A line of a run's evaluations/step-N.jsonl. `marks` are the truth and the answer, to draw on the first image.
 * They come from the task, and faulty ones must not cost the report its row.
 */
export const markedRow = evaluatedRow.extend({ marks: z.array(mark).optional().catch(undefined) });
export type MarkedRow = z.output<typeof markedRow>;

/** A line of evaluations/images.jsonl, which serves every evaluation of the run. */
export const rowImages = evaluatedRow.pick({ set: true, row: true }).extend({ images: z.array(storedImage) });
export type RowImages = z.output<typeof rowImages>;

export const rowImagesPath = (run: string): string => join(run, EVALUATIONS_FOLDER, "images.jsonl");
