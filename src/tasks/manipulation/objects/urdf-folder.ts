/** Generates random scenes of the URDF objects in a folder. */
import { readdirSync } from "node:fs";
import { basename, dirname, join, relative, resolve } from "node:path";
import { z } from "zod";
import { blame, must, UserError } from "../../../util/errors.js";
import { readJson } from "../../../util/files.js";
import { largest, range } from "../../../util/numbers.js";
import { type Articulated, type Part, scaled, withJoints } from "../simulator/object.js";
import type { SceneCache } from "../simulator/scene.js";
import { plus, times, type Vector } from "../simulator/vectors.js";
import { fileSize } from "../urdf/meshes.js";
import { OBJECT_SIZE } from "./kinds.js";
import { Rng } from "./rng.js";
import { bestDraw, drawViewpoint, pullablePixels, rounded, type SceneRow, type Split } from "./scene-generator.js";

/** The categories of PartNet-Mobility that ManipLLM tests on and does not train on. */
const PARTNET_UNSEEN = "Faucet Kettle Oven Phone Scissors Stapler Table Toilet USB WashingMachine Window".split(" ");
const PARTNET_FILE = "mobility.urdf";

interface Category {
  name: string;
  isSeen: boolean;
  urdfs: string[];
}

/** Lists a folder's URDFs, without hidden files or the changed copies that tools leave beside a mobility.urdf. */
function urdfsIn(folder: string): string[] {
  const names = blame(`Cannot read the folder ${folder}`, () =>
    readdirSync(folder, { recursive: true, encoding: "utf8" }),
  );
  return names
    .filter((name) => /\.urdf$/i.test(name) && !/(^|[/\\])\./.test(name))
    .map((name) => join(folder, name))
    .filter((path) => basename(path) === PARTNET_FILE || fileSize(join(dirname(path), PARTNET_FILE)) === undefined)
    .sort();
}

const meta = z.object({ model_cat: z.string().trim().min(1).optional() });

function categoriesIn(folder: string): Category[] {
  const groups = new Map<string, string[]>();
  for (const urdf of urdfsIn(folder)) {
    const path = join(dirname(urdf), "meta.json");
    const name = (fileSize(path) === undefined ? undefined : readJson(path, meta).model_cat) ?? relative(folder, urdf);
    groups.set(name, [...(groups.get(name) ?? []), urdf]);
  }
  if (groups.size === 0) throw new UserError(`${folder} holds no .urdf file.`);
  const names = [...groups.keys()].sort();
  const listed = names.filter((name) => PARTNET_UNSEEN.includes(name));
  const unseen = new Set(
    listed.length > 0 && listed.length < names.length ? listed : names.filter((_, i) => i % 3 === 2),
  );
  return names.map((name) => ({ name, isSeen: !unseen.has(name), urdfs: must(groups.get(name)) }));
}

/** A seen category keeps every fifth object for testing, from its second on. A lone object serves both splits. */
function objectsFor(split: Split, { isSeen, urdfs }: Category): string[] {
  if (!isSeen) return split === "test" ? urdfs : [];
  return urdfs.length === 1 ? urdfs : urdfs.filter((_, i) => (i % 5 === 1) === (split === "test"));
}

/** Half of the joints stay where they start; the rest go up to halfway to their farther limit. */
function drawJoints(rng: Rng, parts: readonly Part[]): Record<string, number> {
  const moved = parts.filter(({ mimic }) => !mimic && rng.chance(0.5));
  return Object.fromEntries(
    moved.map(({ name, value, limits: [lower, upper] = [0, Math.PI] }) => {
      const travel = upper - value >= value - lower ? upper - value : lower - value;
      return [name, Math.min(upper, Math.max(lower, rounded(value + rng.between(0, 0.5) * travel)))];
    }),
  );
}

/** A URDF does not say where its front is. It is taken to be -x, unless another side shows clearly more to pull. */
function facingOf(object: Articulated, target: Vector): number {
  const sides = [1, 0, 0.5, 1.5].map((turns) => turns * Math.PI);
  const scores = sides.map((azimuth, i) => {
    const position = plus(target, times([Math.cos(azimuth), Math.sin(azimuth), 0.5], 4.5));
    return pullablePixels(object, { position, target }) * (i === 0 ? 1.5 : 1);
  });
  return must(sides[scores.indexOf(largest(scores))]);
}

/** Makes up to `count` scenes of one object. Those that show nothing to pull are dropped. */
function scenesOf(cache: SceneCache, urdf: string, split: Split, rng: Rng, count: number): SceneRow[] {
  const [{ parts, shapes }, { centre, across }] = [cache.object(urdf), cache.summary(urdf)];
  const scale = Number((OBJECT_SIZE / across).toPrecision(4));
  const target = times(centre, scale);
  const draw = (facing: number): [SceneRow, Articulated] => {
    const row = { urdf, scale, joints: drawJoints(rng, parts), camera: drawViewpoint(rng, split, target, facing) };
    return [row, scaled({ parts: withJoints(parts, row.joints), shapes }, scale)];
  };
  return blame(urdf, () => {
    const facing = basename(urdf) === PARTNET_FILE ? Math.PI : facingOf(scaled({ parts, shapes }, scale), target);
    return range(count)
      .map(() => bestDraw(() => draw(facing)))
      .filter(({ pixels }) => pixels > 0)
      .map(({ row }) => row);
  });
}

/** Makes `count` scenes, with each category equally likely. An object that never shows anything to pull is left out. */
export function folderScenes(cache: SceneCache, folder: string, split: Split, seed: number, count: number): SceneRow[] {
  const rng = new Rng(["folder scenes", split, split === "train" ? seed : 0]);
  let categories = categoriesIn(resolve(folder)).map((category) => ({
    ...category,
    urdfs: objectsFor(split, category),
  }));
  const rows: { order: number; row: SceneRow }[] = [];
  const useful = new Set<string>();
  while (rows.length < count) {
    categories = categories.filter(({ urdfs }) => urdfs.length > 0);
    if (categories.length === 0)
      throw new UserError(`No ${split} object in ${folder} shows a part that a pull would move.`);
    // Scenes are made object by object, so that each file is read once, and are shuffled afterwards.
    const shares = new Map<string, [Category, number]>();
    for (let i = rows.length; i < count; i++) {
      const category = rng.pick(categories);
      const urdf = rng.pick(category.urdfs);
      shares.set(urdf, [category, (shares.get(urdf)?.[1] ?? 0) + 1]);
    }
    for (const [urdf, [category, share]] of shares) {
      const labels = {
        category: category.name,
        ...(split === "test" && { split: category.isSeen ? "seen" : "unseen" }),
      };
      for (const scene of scenesOf(cache, urdf, split, rng, share)) {
        rows.push({ order: rng.between(0, 1), row: { ...scene, ...labels } });
        useful.add(urdf);
      }
      if (!useful.has(urdf)) category.urdfs = category.urdfs.filter((other) => other !== urdf);
    }
  }
  return rows.sort((a, b) => a.order - b.order).map(({ row }) => row);
}
