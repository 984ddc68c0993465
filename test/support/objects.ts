/** Small articulated objects, written as files. */
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { readManipulationRow } from "../../src/tasks/manipulation/manipulation.js";
import { pull } from "../../src/tasks/manipulation/simulator/physics.js";
import { SceneCache } from "../../src/tasks/manipulation/simulator/scene.js";
import { scratch } from "./files.js";

/** Writes files by their relative paths, and returns the folder. */
export function tree(files, folder = scratch()) {
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  return folder;
}

export const urdfFile = (text, others = {}) => join(tree({ "object.urdf": text, ...others }), "object.urdf");
export const robot = (...elements) => `<?xml version="1.0"?>\n<robot name="test">\n${elements.join("\n")}\n</robot>\n`;
export const link = (name, ...elements) => `<link name="${name}">${elements.join("")}</link>`;

export const visual = (geometry, xyz = "0 0 0", rpy = "0 0 0", more = "") =>
  `<visual><origin xyz="${xyz}" rpy="${rpy}"/><geometry>${geometry}</geometry>${more}</visual>`;
export const slab = (size, ...rest) => visual(`<box size="${size}"/>`, ...rest);

export function joint(
  name,
  type,
  parent,
  child,
  { xyz = "0 0 0", rpy = "0 0 0", axis = "1 0 0", limits = [0, 0.4], more = "" } = {},
) {
  return `<joint name="${name}" type="${type}"><parent link="${parent}"/><child link="${child}"/>
    <origin xyz="${xyz}" rpy="${rpy}"/><axis xyz="${axis}"/><limit lower="${limits[0]}" upper="${limits[1]}"/>${more}</joint>`;
}

/** One part on one joint. */
export const single = (shape, type = "prismatic", options = {}) =>
  robot(link("base"), link("part", shape), joint("j", type, "base", "part", options));

/** It faces +x, with its fronts at x = 0.02: a drawer at the top, and two doors hinged at y = ±0.35. */
export const CUPBOARD = robot(
  link("frame", slab("0.5 0.8 0.8", "-0.25 0 0")),
  link("drawer", slab("0.02 0.7 0.2", "0.01 0 0")),
  link("handle", visual('<cylinder radius="0.015" length="0.2"/>', "0 0 0", "1.5708 0 0")),
  link("right", slab("0.02 0.34 0.45", "0.01 -0.17 0")),
  link("left", slab("0.02 0.34 0.45", "0.01 0.17 0")),
  joint("drawer", "prismatic", "frame", "drawer", { xyz: "0 0 0.25" }),
  joint("handle", "fixed", "drawer", "handle", { xyz: "0.04 0 0" }),
  joint("right", "revolute", "frame", "right", { xyz: "0 0.35 -0.125", axis: "0 0 1", limits: [0, 1.57] }),
  joint("left", "revolute", "frame", "left", { xyz: "0 -0.35 -0.125", axis: "0 0 1", limits: [-1.57, 0] }),
);

export const FROM_FRONT = { position: [2.5, 0, 0], target: [0, 0, 0] };

export function viewOf(fields) {
  const [cache, row] = [new SceneCache(), readManipulationRow({ camera: FROM_FRONT, ...fields }, ".")];
  cache.check(row);
  return cache.view(row);
}

/** Where FROM_FRONT shows a point, by the pinhole formula. */
export function pixelOf([x, y, z], size = 336) {
  const perUnit = size / 2 / Math.tan((17.5 * Math.PI) / 180) / (2.5 - x);
  return [size / 2 + y * perUnit, size / 2 - z * perUnit];
}

export const pullAt = (view, [x, y]) => pull(view.object.parts, view.touch(x, y));

export function colourAt(view, [x, y]) {
  const start = 3 * (Math.floor(y) * view.size + Math.floor(x));
  return [...view.picture().data.subarray(start, start + 3)];
}
