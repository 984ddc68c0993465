import type { Selection } from "../../setup/dataset.js";
import { UserError } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";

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
    notify({ type: "warning", message });
  }
  return { dataset, indices: kept };
}
