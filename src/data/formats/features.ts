/**
 * The types of a file's columns, as Hugging Face's `datasets` finds them. JavaScript's values cannot tell 4 from 4.0, hold
 * a 64-bit integer or keep the order of keys such as "10" and "2", and a Python reward must see all of that.
 */
import type { SchemaTree } from "hyparquet";
import type { Node } from "jsonc-parser";
import { must } from "../../util/errors.js";

/** The type "json" is for values of mixed kinds, which stay as they are written. */
type Scalar = "null" | "bool" | "int" | "float" | "decimal" | "string" | "bytes" | "date" | "time" | "utcTime" | "json";
export type Feature = Scalar | { list: Feature } | { fields: [string, Feature][] };
/** The type of each column. A file's rows share one map, which is complete once the file has been read. */
export type Features = Map<string, Feature>;

/** A row as its file has it. */
export interface Original {
  json: string;
  features: Features;
}

/** The narrowest type that holds the values of both types. */
function widen(a: Feature, b: Feature): Feature {
  if (a === b || b === "null") return a;
  if (a === "null") return b;
  if (typeof a === "string" || typeof b === "string") {
    const areAmong = (...kinds: Feature[]): boolean => kinds.includes(a) && kinds.includes(b);
    return areAmong("int", "float") ? "float" : areAmong("time", "string") ? "string" : "json";
  }
  if ("list" in a || "list" in b) return "list" in a && "list" in b ? { list: widen(a.list, b.list) } : "json";
  const others = new Map(b.fields);
  if (others.size !== a.fields.length || a.fields.some(([name]) => !others.has(name))) return "json";
  return { fields: a.fields.map(([name, feature]) => [name, widen(feature, must(others.get(name)))]) };
}

const TIME = /^\d{4}-\d\d-\d\d([T ]\d\d(:\d\d){0,2}(Z|[+-]\d\d(:?\d\d)?)?)?$/;

export const membersOf = (node: Node): [string, Node][] =>
  (node.children ?? []).map(({ children: [key, value] = [] }) => [must(key).value, must(value)]);

function featureOf(node: Node, text: string): Feature {
  switch (node.type) {
    case "object":
      return { fields: [...new Map(membersOf(node).map(([name, value]) => [name, featureOf(value, text)]))] };
    case "array":
      return { list: (node.children ?? []).map((item) => featureOf(item, text)).reduce(widen, "null") };
    case "number":
      return /^-?\d+$/.test(text.slice(node.offset, node.offset + node.length)) ? "int" : "float";
    case "string":
      return TIME.test(node.value) ? "time" : "string";
    default:
      return node.type === "boolean" ? "bool" : "null";
  }
}

/** Returns the row at `node` of the JSON `text`, and widens `features` to hold the row's values. */
export function jsonOriginal(text: string, node: Node, features: Features): Original {
  for (const [name, value] of membersOf(node)) {
    features.set(name, widen(features.get(name) ?? "null", featureOf(value, text)));
  }
  return { json: text.slice(node.offset, node.offset + node.length), features };
}

/** The cells that pandas, which reads tables for `datasets`, takes for missing. */
const MISSING = /^(|NA|N\/A|n\/a|NULL|null|None|<NA>|-?NaN|-?nan|#N\/A|#N\/A N\/A|#NA|-?1\.#IND|-?1\.#QNAN)$/;
const CELLS: [Scalar, RegExp][] = [
  ["int", /^\s*[+-]?\d+\s*$/],
  ["float", /^\s*[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity)\s*$/i],
  ["bool", /^(true|false)$/i],
];

/** Returns a table's row, and widens `features`. A column has a type if all its cells do, and a gap makes integers floats. */
export function tableOriginal(cells: readonly (readonly [string, string])[], features: Features): Original {
  const entries = cells.map(([name, cell]) => {
    const before = features.get(name);
    const own = MISSING.test(cell) ? "null" : (CELLS.find(([, form]) => form.test(cell))?.[0] ?? "string");
    const both = widen(before ?? "null", own);
    const hasGap = before === "null" || own === "null";
    features.set(name, both === "json" ? "string" : both === "int" && hasGap ? "float" : both);
    return [name, own === "null" ? null : cell];
  });
  return { json: JSON.stringify(Object.fromEntries(entries)), features };
}

function parquetScalar({ type, converted_type: converted, logical_type: logical }: SchemaTree["element"]): Scalar {
  const kind = logical?.type ?? converted;
  if (logical?.type === "TIMESTAMP") return logical.isAdjustedToUTC ? "utcTime" : "time";
  if (type === "INT96" || kind?.startsWith("TIMESTAMP")) return "time";
  if (kind === "DATE") return "date";
  if (kind === "DECIMAL") return "decimal";
  if (type === "INT32" || type === "INT64") return "int";
  if (type === "FLOAT" || type === "DOUBLE" || kind === "FLOAT16") return "float";
  return type?.endsWith("BYTE_ARRAY") && !kind ? "bytes" : "json";
}

function parquetItem(node: SchemaTree): Feature {
  const { element, children } = node;
  const kind = element.logical_type?.type ?? element.converted_type;
  if (children.length === 0) return parquetScalar(element);
  if (!kind) return { fields: [...parquetFeatures(node)] };
  // A list holds one repeated group, which in all but the oldest files only wraps the item.
  const repeated = must(children[0]);
  return kind === "LIST"
    ? { list: parquetItem(repeated.children.length === 1 ? must(repeated.children[0]) : repeated) }
    : "json";
}

export function parquetFeatures({ children }: SchemaTree): Features {
  const featureOf = (child: SchemaTree): Feature =>
    child.element.repetition_type === "REPEATED" ? { list: parquetItem(child) } : parquetItem(child);
  return new Map(children.map((child) => [child.element.name, featureOf(child)]));
}
