/** The model names a pixel, a suction cup pulls there, and the simulator says whether a part moved. */

import { resolve } from "node:path";
import { z } from "zod";
import { fieldOf, isObject, noField } from "../../data/row.js";
import { demonstrate, isWellFormed, lastSection } from "../../scoring/sections.js";
import type { BuiltIn } from "../../scoring/task.js";
import { must, UserError } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { mean } from "../../util/numbers.js";
import { answerOf, pointOn } from "../vision/answers.js";
import { structured } from "../vision/rows.js";
import { KINDS } from "./objects/kinds.js";
import { DEFAULT_FOV, generatedScenes, PROBE_SIZE, TEST_SCENES } from "./objects/scene-generator.js";
import { folderScenes } from "./objects/urdf-folder.js";
import { pull } from "./simulator/physics.js";
import { type Scene, SceneCache, sceneKey } from "./simulator/scene.js";
import { findPull, movingPixels, type Pixel } from "./simulator/search.js";
import { length, minus } from "./simulator/vectors.js";
import type { View } from "./simulator/view.js";

export interface ManipulationRow extends Scene {
  question: string;
  /** A row whose split is "seen" or "unseen" also counts toward that split's own success rate. */
  split: string | undefined;
}

const QUESTION = "Where should the suction cup pull to move a part of this object?";

/** Drops null fields, which Parquet gives a row for each field that only other rows have. */
function withoutNulls(value: unknown): unknown {
  return isObject(value) ? Object.fromEntries(Object.entries(value).filter(([, inner]) => inner !== null)) : value;
}

/** Lets a schema also take its number or object as text, which is how a table's cell holds it. */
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

const POINT = pointOn("the object");
const SYSTEM = "You are a robot arm with a suction cup. It pulls straight out from the surface.";
const WITH_THOUGHT = "Reason inside <think></think>, without the point. Put the point [x, y] inside <answer></answer>.";
const ANSWER_ONLY = "Put the point [x, y] inside <answer></answer>.";

/** The middle third of the range in which objects stand, as shares of the picture's side. */
const MIDDLE = { from: 0.38, to: 0.62 };

/** Writes the thought that `sft` teaches: how the part moves, and roughly where it is. */
function thoughtFor({ x, y }: Pixel, view: View): string {
  const { slides } = must(view.object.parts[must(view.touch(x, y)).part]);
  const band = (at: number, words: string[]): string =>
    must(words[at < MIDDLE.from * view.size ? 0 : at < MIDDLE.to * view.size ? 1 : 2]);
  const place = `${band(y, ["top", "middle", "bottom"])} ${band(x, ["left", "centre", "right"])}`;
  return `${slides ? "Sliding" : "Hinged"} part, ${place}.`;
}

async function successfulPixel(view: View, { camera }: ManipulationRow): Promise<Pixel> {
  const pixel = await findPull(view, JSON.stringify(camera));
  if (!pixel) throw new UserError("no pull that was tried succeeds in this scene; move the camera, or drop the row");
  return pixel;
}

/** Refuses a scene in which no response could succeed. A small picture settles that cheaply for most scenes. */
async function checkPullable(cache: SceneCache, row: ManipulationRow): Promise<void> {
  const probe = cache.view({ ...row, size: Math.min(row.size, PROBE_SIZE) });
  if (!movingPixels(probe).some(({ isPromising }) => isPromising)) await successfulPixel(cache.view(row), row);
}

export const manipulation: BuiltIn<ManipulationRow> = ({ think, scenes, sceneSize, urdfs }) => {
  const cache = new SceneCache();
  // Generated scenes always show something to pull, and there may be too many to draw them all as a check.
  const generatedCameras = new Set<string>();
  const sections = think ? ["think", "answer"] : ["answer"];
  return {
    sections,
    coordinates: true,
    system: SYSTEM,
    read: readManipulationRow,
    async check(row) {
      cache.check(row);
      if (!generatedCameras.has(String(row.camera.position))) await checkPullable(cache, row);
    },
    prompt: ({ question }) => `${question} ${think ? WITH_THOUGHT : ANSWER_ONLY}`,
    images: (row) => [{ width: row.size, height: row.size, key: sceneKey(row), draw: () => cache.view(row).picture() }],
    rewards: {
      format(sample) {
        const point = answerOf(POINT, sample);
        const isBare = !!point && POINT.isBare(lastSection(sample.completion, "answer") ?? "", point);
        return isBare && isWellFormed(sample.completion, sections);
      },
      async accuracy({ completion, row }) {
        const point = answerOf(POINT, { completion });
        if (!point) return false;
        const view = cache.view(row);
        return (await pull(view.object.parts, view.touch(...point))).success;
      },
    },
    combine: ({ format, accuracy }) => (format ?? 0) * (accuracy ?? 0),
    metrics(samples) {
      const groups = {
        success_rate: samples,
        success_rate_seen: samples.filter(({ row }) => row.split === "seen"),
        success_rate_unseen: samples.filter(({ row }) => row.split === "unseen"),
      };
      return Object.fromEntries(
        Object.entries(groups)
          .filter(([, group]) => group.length > 0)
          .map(([name, group]) => [name, mean(group.map(({ rewards }) => rewards.accuracy ?? 0))]),
      );
    },
    marks({ completion, rewards }) {
      const point = answerOf(POINT, { completion });
      return point ? [{ shape: "points", points: [point], role: rewards.accuracy ? "success" : "failure" }] : [];
    },
    async demonstration(row) {
      const view = cache.view(row);
      const pixel = await successfulPixel(view, row);
      return demonstrate(sections, {
        think: thoughtFor(pixel, view),
        answer: `[${pixel.x}, ${pixel.y}]`,
      });
    },
    generate(split, seed) {
      const count = split === "train" ? scenes : TEST_SCENES;
      const rows = urdfs ? folderScenes(cache, urdfs, split, seed, count) : generatedScenes(split, seed, count);
      for (const { camera } of rows) generatedCameras.add(String(camera.position));
      return rows.map((row) => ({ ...row, size: sceneSize }));
    },
  };
};
