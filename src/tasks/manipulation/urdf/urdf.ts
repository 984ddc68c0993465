/** Reads a URDF's links, joints and shapes. Links that are fixed to each other become one part; masses are not read. */
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { blame, must } from "../../../util/errors.js";
import { type Articulated, BASE, motionOf, type Part, type Shape } from "../simulator/object.js";
import { BOX, CYLINDER, SPHERE } from "../simulator/primitives.js";
import { compose, IDENTITY, length, type Pose, stretch, unit, type Vector, X } from "../simulator/vectors.js";
import { asColour, fileSize, MAX_TRIANGLES, MeshReader, type Patch, shown, tooManyTriangles } from "./meshes.js";
import {
  childOf,
  childrenOf,
  type Element,
  numberOf,
  numbersOf,
  originOf,
  readRobot,
  textOf,
  vectorOf,
} from "./urdf-xml.js";

const GREY: Vector = [0.7, 0.7, 0.7];
const MAX_SHAPES = 10_000;
const MAX_LINKS = 1000;
const MAX_PARTS = 200;
/** The most movable joints between the base and a part. */
const MAX_DEPTH = 32;

interface Joint {
  name: string;
  element: Element;
  parent: string;
  child: string;
}

function byName(robot: Element, tag: string): Map<string, Element> {
  const elements = new Map<string, Element>();
  for (const element of childrenOf(robot, tag)) {
    const name = textOf(element, "name");
    if (elements.has(name)) throw new Error(`two ${tag}s are named ${shown(name)}`);
    elements.set(name, element);
  }
  return elements;
}

function jointsOf(robot: Element, links: Map<string, Element>): Joint[] {
  return Array.from(byName(robot, "joint"), ([name, element]) => {
    const linkAt = (end: string): string => {
      const link = childOf(element, end)?.getAttribute("link")?.trim();
      if (link && links.has(link)) return link;
      throw new Error(
        `the joint ${shown(name)} has ${link ? `the ${end} ${shown(link)}, which is no link` : `no ${end}`}`,
      );
    };
    return { name, element, parent: linkAt("parent"), child: linkAt("child") };
  });
}

/** Checks that the links form one tree, and gives its root. */
function rootOf(links: readonly string[], joints: readonly Joint[]): string {
  const above = new Map<string, Joint>();
  for (const joint of joints) {
    const other = above.get(joint.child);
    if (other) {
      throw new Error(
        `the link ${shown(joint.child)} is the child of both ${shown(other.name)} and ${shown(joint.name)}, which closes a cycle`,
      );
    }
    above.set(joint.child, joint);
  }
  for (const link of links) {
    let joint = above.get(link);
    for (let steps = 0; joint && joint.parent !== link && steps < links.length; steps++)
      joint = above.get(joint.parent);
    if (joint?.parent === link) throw new Error(`the joints form a cycle through the link ${shown(link)}`);
  }
  const [root, second] = links.filter((link) => !above.has(link));
  if (root === undefined) throw new Error("it has no links");
  if (second !== undefined) throw new Error(`no joints connect the links ${shown(root)} and ${shown(second)}`);
  return root;
}

/** Reads how a joint moves, or gives undefined for a fixed one. A joint starts at 0, or at the limit nearest to 0. */
function freedomOf(joint: Element): Pick<Part, "slides" | "axis" | "limits" | "value"> | undefined {
  const type = textOf(joint, "type").toLowerCase();
  if (type === "fixed") return undefined;
  if (!["revolute", "continuous", "prismatic"].includes(type)) {
    throw new Error(`its type is ${shown(type)}, not fixed, revolute, continuous or prismatic`);
  }
  const direction = vectorOf(childOf(joint, "axis"), "xyz", X);
  if (length(direction) < 1e-9) throw new Error("its axis is zero");
  const [slides, axis] = [type === "prismatic", unit(direction)];
  if (type === "continuous") return { slides, axis, value: 0 };
  const limit = childOf(joint, "limit");
  if (!limit) throw new Error(`it is ${type}, but has no <limit>`);
  const [lower, upper] = [numberOf(limit, "lower", 0), numberOf(limit, "upper", 0)];
  if (lower > upper) throw new Error(`its lower limit, ${lower}, is above its upper, ${upper}`);
  return { slides, axis, limits: [lower, upper], value: Math.min(upper, Math.max(lower, 0)) };
}

function mimicOf(part: Part, parts: readonly Part[], mimics: Map<string, Element | undefined>): Part["mimic"] {
  const element = mimics.get(part.name);
  if (!element) return undefined;
  const leader = textOf(element, "joint");
  const index = parts.findIndex(({ name }) => name === leader);
  if (index < 0 || mimics.get(leader))
    throw new Error(`it mimics ${shown(leader)}, which is no joint that moves by itself`);
  return { part: index, multiplier: numberOf(element, "multiplier", 1), offset: numberOf(element, "offset", 0) };
}

function foldersAbove(folder: string): string[] {
  return dirname(folder) === folder ? [folder] : [folder, ...foldersAbove(dirname(folder))];
}

/** Finds a mesh's file. A package is looked for in each folder from the URDF's own up, and then taken to be one of them. */
function locateMesh(written: string, folder: string): string {
  const name = written.replaceAll("\\", "/");
  const [, pack, rest = ""] = /^package:\/\/([^/]*)(.*)/s.exec(name) ?? [];
  if (/^https?:\/\//i.test(name)) throw new Error(`the mesh ${shown(written)} is a URL; download it and give its path`);
  const places =
    pack === undefined
      ? [resolve(folder, name.startsWith("file:///") ? fileURLToPath(name) : name.replace(/^file:\/\//, ""))]
      : [pack, ""].flatMap((inner) => foldersAbove(folder).map((above) => join(above, inner, rest)));
  const path = places.find((place) => fileSize(place) !== undefined);
  if (!path) throw new Error(`the mesh ${shown(written)} is missing`);
  return path;
}

function ownColour(material: Element | undefined): Vector | undefined {
  const colour = childOf(material, "color");
  return colour && asColour(numbersOf(colour, "rgba", 4));
}

/** Collects the shapes of a URDF's links. */
class LinkShapes {
  readonly all: Shape[] = [];
  private triangles = 0;
  private readonly meshes = new MeshReader();
  private readonly named = new Map<string | null, Vector>();

  /** Relative paths of meshes start from `folder`. */
  constructor(
    robot: Element,
    private readonly folder: string,
  ) {
    const visuals = childrenOf(robot, "link").flatMap((link) => childrenOf(link, "visual"));
    for (const material of [robot, ...visuals].flatMap((parent) => childrenOf(parent, "material"))) {
      const [name, colour] = [material.getAttribute("name"), ownColour(material)];
      if (name && colour && !this.named.has(name)) this.named.set(name, colour);
    }
  }

  /** Adds a link's visual shapes, or its collision shapes if it has none. `pose` is the link's, in its part. */
  add(link: Element, part: number, pose: Pose): void {
    for (const element of childrenOf(link, childOf(link, "visual") ? "visual" : "collision")) {
      const material = childOf(element, "material");
      const stated = material && (ownColour(material) ?? this.named.get(material.getAttribute("name")));
      const [patches, size] = this.geometryOf(element);
      const placed = compose(pose, originOf(element), stretch(size));
      for (const { triangles, colour } of patches) {
        this.all.push({ triangles, part, pose: placed, colour: stated ?? colour ?? GREY });
        this.triangles += triangles.length / 9;
      }
      if (this.triangles > MAX_TRIANGLES) throw tooManyTriangles();
      if (this.all.length > MAX_SHAPES) throw new Error(`the object is over the limit of ${MAX_SHAPES} shapes`);
    }
  }

  private geometryOf(element: Element): [patches: Patch[], size: Vector] {
    const geometry = childOf(childOf(element, "geometry"));
    const diameter = (): number => 2 * numberOf(geometry, "radius");
    switch (geometry?.tagName) {
      case "box":
        return [[{ triangles: BOX }], vectorOf(geometry, "size")];
      case "cylinder":
        return [[{ triangles: CYLINDER }], [diameter(), diameter(), numberOf(geometry, "length")]];
      case "sphere":
        return [[{ triangles: SPHERE }], [diameter(), diameter(), diameter()]];
      case "mesh":
        return [
          this.meshes.read(locateMesh(textOf(geometry, "filename"), this.folder)),
          vectorOf(geometry, "scale", [1, 1, 1]),
        ];
      default:
        throw new Error(`<${element.tagName}> on line ${element.lineNumber} has no box, cylinder, sphere or mesh`);
    }
  }
}

function assemble(robot: Element, folder: string): Articulated {
  const links = byName(robot, "link");
  if (links.size > MAX_LINKS) throw new Error(`it is over the limit of ${MAX_LINKS} links`);
  const joints = jointsOf(robot, links);
  const parts: Part[] = [];
  const placed: { link: string; part: number; pose: Pose }[] = [];
  function visit(link: string, part: number, pose: Pose, depth: number): void {
    if (depth > MAX_DEPTH) throw new Error(`it is over the limit of ${MAX_DEPTH} movable joints in a chain`);
    placed.push({ link, part, pose });
    for (const { name, element, child } of joints.filter(({ parent }) => parent === link)) {
      const [offset, freedom] = blame(
        `the joint ${shown(name)}`,
        () => [originOf(element), freedomOf(element)] as const,
      );
      const origin = compose(pose, offset);
      if (!freedom) visit(child, part, origin, depth);
      else if (freedom.limits && freedom.limits[1] - freedom.limits[0] < 1e-9) {
        visit(child, part, compose(origin, motionOf(freedom, freedom.value)), depth);
      } else visit(child, parts.push({ ...freedom, name, parent: part, origin }) - 1, IDENTITY, depth + 1);
    }
  }
  visit(rootOf([...links.keys()], joints), BASE, IDENTITY, 0);
  if (parts.length === 0) throw new Error("it has no movable joint, so no pull could succeed");
  if (parts.length > MAX_PARTS) throw new Error(`it is over the limit of ${MAX_PARTS} movable joints`);
  const mimics = new Map(joints.map(({ name, element }) => [name, childOf(element, "mimic")]));
  for (const part of parts) part.mimic = blame(`the joint ${shown(part.name)}`, () => mimicOf(part, parts, mimics));
  const shapes = new LinkShapes(robot, folder);
  for (const { link, part, pose } of placed)
    blame(`the link ${shown(link)}`, () => shapes.add(must(links.get(link)), part, pose));
  if (shapes.all.every(({ part }) => part === BASE))
    throw new Error("no link that moves has a shape, so no pull could succeed");
  return { parts, shapes: shapes.all };
}

export function readUrdf(path: string): Articulated {
  const robot = readRobot(path);
  return blame(path, () => assemble(robot, dirname(path)));
}
