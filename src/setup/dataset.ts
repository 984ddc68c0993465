/** A data set, read once and checked row by row, before the model loads. */
import { statSync } from "node:fs";
import { basename } from "node:path";
import { mapColumns } from "../data/columns.js";
import { type SourceRow, sourceRow } from "../data/row.js";
import { type DataSource, nameOfSource, readSource } from "../data/sources.js";
import { RowStore } from "../data/store.js";
import { RowFilter } from "../data/where.js";
import { asDrawing, measureImage } from "../images/decode.js";
import type { Size } from "../images/picture.js";
import { textOf } from "../model/chat/message.js";
import type { LoadedTask } from "../scoring/loaded-task.js";
import { strayKeys } from "../scoring/module.js";
import type { TaskRow } from "../scoring/rewards/call.js";
import type { PythonRow } from "../scoring/rewards/python-arguments.js";
import { blame, blameAsync, must, UserError, withCode } from "../util/errors.js";
import { note, warning } from "../util/events.js";
import { range } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";
import { keyedInteger } from "../util/random.js";
import { type CheckedRow, checkRow, type Reading } from "./check-row.js";
import {
  Ambiguities,
  asBadRow,
  BadRow,
  refuseSheetFaults,
  SkippedRows,
  throwBadRow,
  UnknownFields,
} from "./row-faults.js";
import { DatasetKeys } from "./row-keys.js";

/** This many bytes are about a million tokens. Tokenizing much more, only to refuse it, would take minutes and gigabytes. */
export const MAX_PROMPT_BYTES = 4e6;

export class Dataset implements Disposable {
  private readonly store = new RowStore();
  readonly tasks = new Set<LoadedTask>();
  /** The bytes of each row's messages, which bound the number of their tokens. */
  readonly bytes: number[] = [];
  /** A number for each row, which is equal for rows that the chat template wraps in the same text. */
  readonly patterns: number[] = [];
  private readonly patternIds = new Map<string, number>();
  /** The rows' hashes, which are only made if the command tells rows apart. */
  readonly keys = new DatasetKeys();
  /** The sizes of the images of each row that has any. */
  readonly imageSizes = new Map<number, Size[]>();
  /** The tasks that manifests have named. */
  private readonly mixed = new Set<string>();
  private readonly unknownFields = new UnknownFields();
  private readonly ambiguities = new Ambiguities();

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
    const stored = this.store.get(index);
    const { sources, ...checked } = checkRow(stored, index, this.reading);
    const images = sources.map((source, i) => asDrawing(source, must(this.imageSizes.get(index)?.[i])));
    const { keepOriginals, columns = {} } = this.reading;
    const row: PythonRow = { ...checked, images };
    if (keepOriginals) row.forPython = { original: stored.original, columns, imageSources: sources };
    return row;
  }

  /** Reads up to `limit` rows of the sources, or of those that the task generates if there are none. */
  async read(sources: readonly DataSource[], split: "train" | "test", limit = Infinity): Promise<void> {
    await withCode("BAD_DATA", async () => {
      if (sources.length === 0) await this.readRows("The generated data", () => this.generated(split), limit);
      for (const source of sources) {
        if (this.count >= limit) break;
        await this.readRows(nameOfSource(source), () => readSource(source, { ...this.reading, split }), limit);
      }
      this.unknownFields.check(this.reading.notify);
    });
  }

  private async readRows(
    name: string,
    open: () => Iterable<SourceRow> | Promise<AsyncIterable<SourceRow>>,
    limit: number,
    conditions = this.reading.conditions,
  ): Promise<void> {
    const { columns, filteredFields, badRows, notify } = this.reading;
    const [before, filter, skipped] = [this.count, new RowFilter(conditions, columns), new SkippedRows()];
    for await (const row of await open()) {
      if (!filter.keeps(row.data)) continue;
      if (row.task !== undefined && !this.mixed.has(row.task)) await this.loadTask(row.task, name);
      if (row.fetch) await row.fetch();
      const index = this.count;
      try {
        const pending = this.add(row);
        if (pending) await pending;
      } catch (error) {
        if (badRows !== "skip" || !(error instanceof BadRow)) throw error;
        if (this.count > index) this.store.dropLast();
        skipped.add(error, row.place);
      }
      if (this.count >= limit) break;
    }
    const [kept, { absent }] = [this.count - before, filter];
    for (const field of conditions.keys()) if (!absent.includes(field)) filteredFields.add(field);
    if (skipped.count > 0) {
      if (kept === 0) throw new UserError(phrase`${name} has no row that the task can use:${skipped.why}`);
      const message = phrase`${name}: skipped ${skipped.count} of ${kept + skipped.count} rows, which the task cannot use:${skipped.why}`;
      notify(warning(message));
    }
    if (kept > 0) return;
    // A condition that fits an earlier source, such as the training data, need not fit one of another schema.
    if (absent.length === 0 || absent.some((field) => !filteredFields.has(field))) throw filter.noMatch(name);
    notify(note(phrase`${name} has no "${absent.join('" or "')}", so ${option("where")} does not filter it by that.`));
    await this.readRows(name, open, limit, new Map([...conditions].filter(([field]) => !absent.includes(field))));
  }

  private async loadTask(source: string, manifest: string): Promise<void> {
    const { tasks, notify } = this.reading;
    this.mixed.add(source);
    if (tasks.named) {
      const message = `${manifest} names the task ${source}, which is not used, since ${tasks.named.name} is the task of all rows.`;
      return notify(warning(message));
    }
    const { task, origin } = await withCode("BAD_TASK", () => blameAsync(manifest, () => tasks.load(source)));
    if (origin === "module") for (const fault of strayKeys(task)) notify(warning(`${source}: ${fault}`));
  }

  private generated(split: "train" | "test"): SourceRow[] {
    const task = this.reading.tasks.named?.task;
    if (!task?.generate)
      throw new UserError(
        phrase`${option("data")} is required, unless ${option("task")} names a task that generates its rows.`,
      );
    const rows = blame("The task's generate", () => task.generate?.(split, this.reading.seed));
    if (!Array.isArray(rows) || rows.length === 0)
      throw new UserError("The task's generate must return a list of rows.");
    return rows.map((row, i) => sourceRow(row, `generated ${split} row ${i}`));
  }

  /** Checks and stores a row. It returns a promise only if a file must be read, since a million awaits would be slow. */
  private add(row: SourceRow): Promise<void> | undefined {
    const { columns } = this.reading;
    const mapped = columns
      ? { ...row, data: asBadRow(() => blame(row.place, () => mapColumns(row.data, columns))) }
      : row;
    this.store.add(mapped);
    // The digest takes the task without its folder, which may differ between ranks and from one launch to the next.
    if (row.task !== undefined && !this.reading.tasks.named) this.store.digestAlso(` ${basename(row.task)}`);
    const checked = asBadRow(() => checkRow(mapped, this.count - 1, this.reading));
    if (row.faults?.length) refuseSheetFaults(row.faults, checked, this.reading.keepOriginals);
    const bytes = this.promptBytes(checked);
    const settling = this.ambiguities.settle(checked, row.reread, columns);
    if (!settling && checked.sources.length === 0 && !checked.task.check) return void this.record(row, checked, bytes);
    return Promise.resolve(settling)
      .then(() => this.checkFiles(checked))
      .then(() => this.record(row, checked, bytes), throwBadRow);
  }

  /** With --long-prompts skip, a row over the limit keeps its number, and is left out with the other long ones. */
  private promptBytes({ messages, place, templateKwargs }: CheckedRow): number {
    let bytes = templateKwargs ? Buffer.byteLength(JSON.stringify(templateKwargs)) : 0;
    for (const message of messages) bytes += Buffer.byteLength(textOf(message));
    if (bytes <= MAX_PROMPT_BYTES || this.reading.longPrompts === "skip") return bytes;
    throw new BadRow(
      `${place}: the prompt is ${(bytes / 1e6).toFixed(1)} MB, over the limit of ${MAX_PROMPT_BYTES / 1e6} MB.`,
    );
  }

  private record({ data }: SourceRow, checked: CheckedRow, bytes: number): void {
    const { task, row, messages, templateKwargs } = checked;
    this.tasks.add(task);
    if (task.origin !== "built-in") this.unknownFields.see(task, row);
    task.optionalFields?.see(this, row);
    let pattern = `${task.name} ${templateKwargs ? keyedInteger([JSON.stringify(templateKwargs)]) : ""} `;
    for (const { role, tool_calls } of messages) pattern += `${role}${tool_calls?.length ?? ""} `;
    if (!this.patternIds.has(pattern)) this.patternIds.set(pattern, this.patternIds.size);
    this.bytes.push(bytes);
    this.patterns.push(must(this.patternIds.get(pattern)));
    if (this.reading.hasKeys) this.keys.add(data, checked, this.reading.systemPrompt);
  }

  private checkFiles({ index, place, row, task, sources }: CheckedRow): Promise<void> {
    return blameAsync(place, async () => {
      const sizes = await Promise.all(sources.map(measureImage));
      await task.check?.(row, sizes);
      if (sizes.length > 0) this.imageSizes.set(index, sizes);
      // Reading every image would take too long, and another picture seldom has the same number of bytes.
      for (const source of sources) if (typeof source === "string") this.store.digestAlso(` ${statSync(source).size}`);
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
