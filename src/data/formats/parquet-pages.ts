/**
 * Reads one column of a row group a window of rows at a time. hyparquet's public readers hold a column's whole chunk in
 * memory unless the file has a page index, and PyArrow by default writes a million rows to a group, and no index. This
 * uses hyparquet's lower-level modules, so package.json pins its version.
 */
import type { ColumnMetaData, DecodedArray, SchemaTree } from "hyparquet";
import { assembleColumn } from "hyparquet/src/assemble.js";
import { parquetHeader, readPage } from "hyparquet/src/column.js";
import { convert, DEFAULT_PARSERS } from "hyparquet/src/convert.js";
import { isFlatColumn } from "hyparquet/src/schema.js";
import { compressors } from "hyparquet-compressors";
import { must } from "../../util/errors.js";
import { sum } from "../../util/numbers.js";

/** The file's bytes from `start` to `end`. */
export type Slice = (start: number, end: number) => ArrayBuffer;

/** Room for a page's header, with the statistics that it may hold. */
const HEADER_BYTES = 2 ** 16;

interface Page {
  data: DecodedArray;
  definitions: Uint32Array;
  repetitions: Uint32Array;
  /** The number of rows that start in the page. */
  rows: number;
}

function joined(parts: Uint32Array[]): Uint32Array {
  const whole = new Uint32Array(sum(parts.map((part) => part.length)));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}

/** One leaf of the schema, with the pages that the current window needs. */
class Leaf {
  pages: Page[] = [];
  /** The row at which `pages` starts. */
  firstRow = 0;
  private dictionary?: DecodedArray;
  /** The column's bytes from `offset` to `end` are still to be read. */
  private offset: number;
  private readonly end: number;

  constructor(
    private readonly slice: Slice,
    private readonly metadata: ColumnMetaData,
    readonly schemaPath: SchemaTree[],
  ) {
    this.offset = Number(metadata.dictionary_page_offset || metadata.data_page_offset);
    this.end = this.offset + Number(metadata.total_compressed_size);
  }

  /** Reads a single page, since a column of images can be larger than the memory. */
  private nextPage(): [body: { view: DataView; offset: number }, header: ReturnType<typeof parquetHeader>] {
    const reader = (bytes: number): { view: DataView; offset: number } => ({
      view: new DataView(this.slice(this.offset, Math.min(this.end, this.offset + bytes))),
      offset: 0,
    });
    const head = reader(HEADER_BYTES);
    const header = parquetHeader(head);
    this.offset += head.offset;
    const body = reader(header.compressed_page_size);
    this.offset += body.view.byteLength;
    return [body, header];
  }

  /**
   * Makes `pages` hold the rows from `start` to `end`, and drops earlier pages. A row may run on into the next page, so
   * this reads until a row starts beyond `end`.
   */
  cover(start: number, end: number): void {
    const { metadata, schemaPath } = this;
    // Without `utf8: false`, bytes that are not text would be decoded as text.
    const options = { compressors, parsers: DEFAULT_PARSERS, utf8: false };
    const decoder = {
      ...metadata,
      ...options,
      schemaPath,
      pathInSchema: metadata.path_in_schema,
      element: must(schemaPath.at(-1)).element,
    };
    let rows = this.firstRow + sum(this.pages.map((page) => page.rows));
    while (rows <= end && this.offset < this.end - 1) {
      const [reader, header] = this.nextPage();
      const {
        data = [],
        definitionLevels = [],
        repetitionLevels = [],
      } = readPage(reader, header, decoder, this.dictionary, 0);
      if (header.type === "DICTIONARY_PAGE") {
        this.dictionary = convert(data, decoder);
        continue;
      }
      const [definitions, repetitions] = [Uint32Array.from(definitionLevels), Uint32Array.from(repetitionLevels)];
      const count =
        repetitions.length > 0 ? repetitions.filter((level) => level === 0).length : definitions.length || data.length;
      this.pages.push({ data, definitions, repetitions, rows: count });
      rows += count;
    }
    if (rows < end) throw new Error(`the column ${metadata.path_in_schema.join(".")} ends early`);
    let row = this.firstRow;
    for (const page of [...this.pages]) {
      if (row <= start && !page.repetitions[0])
        [this.pages, this.firstRow] = [this.pages.slice(this.pages.indexOf(page)), row];
      row += page.rows;
    }
  }
}

/** Returns a function that gives the column's values from row `start` to row `end` of the group, in rising windows. */
export function openColumn(
  slice: Slice,
  root: SchemaTree,
  chunks: ColumnMetaData[],
): (start: number, end: number) => unknown[] {
  const leaves = new Map<string, Leaf>();
  for (const chunk of chunks) {
    const path = [root];
    for (const name of chunk.path_in_schema)
      path.push(must(path.at(-1)?.children.find((child) => child.element.name === name)));
    leaves.set(chunk.path_in_schema.join("."), new Leaf(slice, chunk, path));
  }
  const first = must([...leaves.values()][0]);
  return (start, end) => {
    for (const leaf of leaves.values()) leaf.cover(start, end);
    if (isFlatColumn(first.schemaPath)) {
      const values = ([] as unknown[]).concat(...first.pages.map((page) => Array.from<unknown>(page.data)));
      return values.slice(start - first.firstRow, end - first.firstRow);
    }
    const parts = Array.from(leaves, ([name, { pages, firstRow }]) => {
      const definitionLevels = joined(pages.map((page) => page.definitions));
      const repetitionLevels = joined(pages.map((page) => page.repetitions));
      return [
        name,
        { data: pages.map((page) => page.data), skipped: firstRow, definitionLevels, repetitionLevels },
      ] as const;
    });
    return assembleColumn(must(first.schemaPath[1]), new Map(parts), DEFAULT_PARSERS, start, end);
  };
}
