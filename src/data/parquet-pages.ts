/**
 * Reads one column of a row group a window at a time. hyparquet's own reader decodes a whole group, and PyArrow puts a
 * million rows into one. This uses hyparquet's lower-level modules, so package.json pins its version.
 */
import type { AsyncBuffer, ColumnMetaData, DecodedArray, SchemaTree } from "hyparquet";
import { assembleColumn } from "hyparquet/src/assemble.js";
import { parquetHeader, readPage } from "hyparquet/src/column.js";
import { convert, DEFAULT_PARSERS } from "hyparquet/src/convert.js";
import { isFlatColumn } from "hyparquet/src/schema.js";
import { compressors } from "hyparquet-compressors";
import { must } from "../base/errors.js";
import { sum } from "../base/numbers.js";

interface Page {
  data: DecodedArray;
  definitions: Uint32Array;
  repetitions: Uint32Array;
  /** The rows that start in it. */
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

  constructor(
    private readonly reader: { view: DataView; offset: number },
    private readonly metadata: ColumnMetaData,
    readonly schemaPath: SchemaTree[],
  ) {}

  /** A row may run on into the next page, so this reads until one starts beyond `end`. */
  cover(start: number, end: number): void {
    const { reader, metadata, schemaPath } = this;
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
    while (rows <= end && reader.offset < reader.view.byteLength - 1) {
      const header = parquetHeader(reader);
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
export async function openColumn(
  file: AsyncBuffer,
  root: SchemaTree,
  chunks: ColumnMetaData[],
): Promise<(start: number, end: number) => unknown[]> {
  const leaves = new Map<string, Leaf>();
  for (const chunk of chunks) {
    const path = [root];
    for (const name of chunk.path_in_schema)
      path.push(must(path.at(-1)?.children.find((child) => child.element.name === name)));
    const from = Number(chunk.dictionary_page_offset || chunk.data_page_offset);
    const view = new DataView(await file.slice(from, from + Number(chunk.total_compressed_size)));
    leaves.set(chunk.path_in_schema.join("."), new Leaf({ view, offset: 0 }, chunk, path));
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
