/** Reads a URDF's links and joints. Links that are fixed to each other become one part; masses are not read. */
import { dirname } from "node:path";
import { blame, must } from "../../../util/errors.js";
import { type Articulated, BASE, motionOf, type Part } from "../simulator/object.js";
import { compose, IDENTITY, length, type Pose, unit, X } from "../simulator/vectors.js";
import { shown } from "./meshes.js";
import { LinkShapes } from "./urdf-shapes.js";
import { childOf, childrenOf, type Element, numberOf, originOf, readRobot, textOf, vectorOf } from "./urdf-xml.js";

const MAX_LINKS = 1000;
const MAX_PARTS = 200;
/** Movable joints between the base and a part. */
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

/** Checks that the links form one tree. */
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

/** Undefined for a fixed joint. A joint starts at 0, or at the limit that is nearest to it. */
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
