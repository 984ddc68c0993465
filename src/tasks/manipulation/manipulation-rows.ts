import { resolve } from "node:path";
import { z } from "zod";
import { fieldOf, isObject, noField } from "../../data/row.js";
import type { JsonObject } from "../../util/files.js";
import { structured } from "../vision/rows.js";
import { KINDS } from "./objects/kinds.js";
import { DEFAULT_FOV } from "./objects/scene-generator.js";
import type { Scene } from "./simulator/scene.js";
import { length, minus } from "./simulator/vectors.js";

export interface ManipulationRow extends Scene {
  question: string;
  /** Metrics are also given for the rows that are "seen" and those that are "unseen". */
  split: string | undefined;
}

const QUESTION = "Where should the suction cup pull to move a part of this object?";

/** Parquet gives null for a field that only other rows have. */
function withoutNulls(value: unknown): unknown {
  return isObject(value) ? Object.fromEntries(Object.entries(value).filter(([, inner]) => inner !== null)) : value;
}

/** A table's cell holds a number or an object as text. */
const cell = <T extends z.ZodType>(schema: T) =>
  z.preprocess(
    (value) => (typeof value === "string" && Number.isFinite(+value) ? +value : withoutNulls(structured(value))),
    schema,
  );
const coordinate = z.number().min(-1e4).max(1e4);
const vector = z.tuple([coordinate, coordinate, coordinate]);

const camera = z
  .strictObject({
    position: vector,
    target: vector,
    fov: z.number().min(1).max(170).default(DEFAULT_FOV),
    roll: coordinate.default(0),
  })
  .refine(({ position, target }) => length(minus(position, target)) > 1e-6, "position and target must differ");

const fields = z.object({
  urdf: z.string().trim().optional(),
  kind: z.enum(KINDS).optional(),
  number: cell(z.int().min(0)).default(0),
  question: z.string().trim().default(QUESTION),
  camera: cell(camera),
  size: cell(z.int().min(28).max(2048)).default(336),
  joints: cell(z.record(z.string(), coordinate)).default({}),
  scale: cell(z.number().min(1e-6).max(1e6)).default(1),
  split: z.coerce.string().trim().toLowerCase().optional(),
});
const NAMES = Object.keys(fields.shape);

export function readManipulationRow(data: JsonObject, folder: string): ManipulationRow {
  const given: JsonObject = {};
  for (const name of NAMES) {
    const value = fieldOf(data, name) ?? "";
    if (typeof value !== "string" || value.trim() !== "") given[name] = value;
  }
  if (!given.camera) throw noField(data, "camera");
  // Beside a URDF, "kind" and "number" are the user's own columns.
  const { urdf, kind, number, split, ...rest } = fields.parse(
    given.urdf ? { ...given, kind: undefined, number: 0 } : given,
  );
  const source = urdf ? resolve(folder, urdf.replaceAll("\\", "/")) : kind && { kind, number };
  if (!source) throw noField(data, "urdf");
  return { source, split, ...rest };
}
