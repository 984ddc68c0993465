/** A data set, read once and checked row by row, before the model loads. */
import { statSync } from "node:fs";
import { z } from "zod";
import { mapColumns } from "../data/columns.js";
import { type SourceRow, sourceRow, withAliases } from "../data/row.js";
import { sampleOf } from "../data/sampling.js";
import { readSource } from "../data/sources.js";
import { RowStore } from "../data/store.js";
import { asDrawing, type Encoded, locateImage, measureImage } from "../images/decode.js";
import type { Drawing, ImageInput, Size } from "../images/picture.js";
import { toMessages } from "../tasks/messages.js";
import type { LoadedTask, Tasks } from "../tasks/registry.js";
import type { TaskRow } from "../tasks/rewards/call.js";
import type { AnyRow, Task } from "../tasks/task.js";
import { blame, blameAsync, must, UserError } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { range } from "../util/numbers.js";
import { keyedInteger } from "../util/random.js";

export interface Reading {
  tasks: Tasks;
  columns?: Record<string, string>;
  systemPrompt?: string;
  seed: number;
  notify: Notify;
}

/** A field that is missing would otherwise reach the model as the word "undefined". */
function promptOf(task: Task, row: AnyRow): unknown {
  const prompt: unknown = task.prompt(row);
  const shown = typeof prompt === "string" ? prompt : (JSON.stringify(prompt) ?? "undefined");
  if (!shown.includes("undefined") || JSON.stringify(row).includes("undefined")) return prompt;
  const missing: string[] = [];
  const get = (target: AnyRow, key: string | symbol): unknown => {
    if (typeof key === "string" && !(key in target)) missing.push(key);
    return Reflect.get(target, key);
  };
  task.prompt(new Proxy(row, { get }));
  if (missing.length > 0) throw new Error(`the prompt reads "${missing[0]}", which the row does not have`);
  return prompt;
}

function checkRow(
  { data, place, folder = "." }: SourceRow,
  index: number,
  { tasks, systemPrompt }: Reading,
): Omit<TaskRow, "images"> & { sources: (Encoded | Drawing)[] } {
  return blame(place, () => {
    const loaded = tasks.forRow(withAliases(data));
    const { task } = loaded;
    let row: AnyRow;
    try {
      row = loaded.read ? loaded.read(data, folder) : task.schema ? task.schema.parse(data) : data;
    } catch (error) {
      throw error instanceof z.core.$ZodError ? new Error(z.prettifyError(error)) : error;
    }
    const messages = toMessages(promptOf(task, row));
    const system = systemPrompt ?? task.system;
    if (system !== undefined && messages[0]?.role !== "system") messages.unshift({ role: "system", content: system });
    const inputs = task.images?.(row) ?? [data.image ?? data.images ?? []].flat().filter((input) => input !== "");
    const sources = inputs.map((input) => locateImage(input as ImageInput, folder));
    return { index, place, data, row, task: loaded, messages, sources };
  });
}

export class Dataset implements Disposable {
  private readonly store = new RowStore();
  readonly tasks = new Set<LoadedTask>();
  /** For each row, the bytes of its messages, which bound their tokens, and which pattern of roles they have. */
  readonly bytes: number[] = [];
  readonly patterns: number[] = [];
  private readonly patternIds = new Map<string, number>();
  /** For each row, a hash of its messages, if repeats were to be told apart. */
  readonly keys: number[] = [];
  /** Of the rows that have images. */
  readonly imageSizes = new Map<number, Size[]>();

  constructor(private readonly reading: Reading) {}

  get count(): number {
    return this.store.count;
  }
  get digest(): string {
    return this.store.digest;
  }

  place(index: number): string {
    return this.store.get(index).place;
  }

  row(index: number): TaskRow {
    const { sources, ...row } = checkRow(this.store.get(index), index, this.reading);
    return { ...row, images: sources.map((source, i) => asDrawing(source, must(this.imageSizes.get(index)?.[i]))) };
  }

  /** Reads up to `limit` rows of the sources, or of those that the task generates if there are none. */
  async read(
    sources: readonly string[],
    split: "train" | "test",
    { limit = Infinity, keyed = false } = {},
  ): Promise<void> {
    if (sources.length === 0) for (const row of this.generated(split).slice(0, limit)) await this.add(row, keyed);
    for (const name of sources) {
      const before = this.count;
      for (const rows of await readSource(name, split, this.reading.seed, this.reading.notify)) {
        for await (const row of rows) {
          const looking = this.add(row, keyed);
          if (looking) await looking;
          if (this.count >= limit) return;
        }
      }
      if (this.count === before) throw new UserError(`${name} has no rows.`);
    }
  }

  private generated(split: "train" | "test"): SourceRow[] {
    const task = this.reading.tasks.named?.task;
    if (!task?.generate) throw new UserError("--data is required, unless --task names a task that generates its rows.");
    const rows = blame("The task's generate", () => task.generate?.(split, this.reading.seed));
    if (!Array.isArray(rows) || rows.length === 0)
      throw new UserError("The task's generate must return a list of rows.");
    return rows.map((row, i) => sourceRow(row, `generated ${split} row ${i}`));
  }

  /** Returns a promise only if the row names files, which spares a million rows of text as many turns. */
  private add({ data, place, folder }: SourceRow, keyed: boolean): Promise<void> | undefined {
    const { columns } = this.reading;
    const mapped = { data: columns ? blame(place, () => mapColumns(data, columns)) : data, place, folder };
    this.store.add(mapped);
    const checked = checkRow(mapped, this.count - 1, this.reading);
    const { task, messages, sources } = checked;
    this.tasks.add(task);
    let [bytes, pattern] = [0, ""];
    for (const { role, content } of messages) {
      bytes += Buffer.byteLength(content);
      pattern += `${role} `;
    }
    if (!this.patternIds.has(pattern)) this.patternIds.set(pattern, this.patternIds.size);
    this.bytes.push(bytes);
    this.patterns.push(must(this.patternIds.get(pattern)));
    if (keyed) {
      const images = sources.map((source) => asDrawing(source, { width: 0, height: 0 }).key);
      this.keys.push(keyedInteger([...messages.flatMap(({ role, content }) => [role, content]), ...images]));
    }
    return sources.length > 0 || task.check ? this.checkFiles(checked) : undefined;
  }

  private checkFiles({ index, place, row, task, sources }: ReturnType<typeof checkRow>): Promise<void> {
    return blameAsync(place, async () => {
      const sizes = await Promise.all(sources.map(measureImage));
      if (sizes.length > 0) this.imageSizes.set(index, sizes);
      // Reading every image would take too long, and another picture seldom has the same number of bytes.
      for (const source of sources) if (typeof source === "string") this.store.digestAlso(` ${statSync(source).size}`);
      await task.check?.(row, sizes);
    });
  }

  [Symbol.dispose](): void {
    this.store[Symbol.dispose]();
  }
}

/** Some of a data set's rows, by number. */
export interface Selection {
  dataset: Dataset;
  indices: number[];
}

export const everyRow = (dataset: Dataset): Selection => ({ dataset, indices: range(dataset.count) });

export interface Choosing {
  unique: boolean;
  validationSplit?: number;
  sample: string;
  seed: number;
}

/** Removes repeats, holds the validation rows out, and samples the rest. A prompt is never on both sides. */
export function chooseRows(
  dataset: Dataset,
  { unique, validationSplit, sample, seed }: Choosing,
): { train: Selection; validation?: Selection } {
  const firsts = new Map<number, number>();
  for (const [index, key] of dataset.keys.entries()) if (!firsts.has(key)) firsts.set(key, index);
  const distinct = [...firsts.values()];
  let rows = unique ? distinct : range(dataset.count);
  let validation: Selection | undefined;
  if (validationSplit) {
    const size = validationSplit < 1 ? `${100 * validationSplit}%` : validationSplit;
    const indices = sampleOf(`random:${size}`, distinct.length, ["validation", seed]).map((i) => must(distinct[i]));
    const heldOut = new Set(indices.map((index) => dataset.keys[index]));
    rows = rows.filter((index) => !heldOut.has(dataset.keys[index]));
    if (rows.length === 0) throw new UserError(`--validation-split ${validationSplit} leaves no rows to train on.`);
    validation = { dataset, indices };
  }
  const indices = sampleOf(sample, rows.length, ["sample rows", seed]).map((i) => must(rows[i]));
  if (indices.length === 0) throw new UserError(`--sample ${sample} leaves no rows to train on.`);
  return { train: { dataset, indices }, validation };
}
