/** The XML of a URDF file, and the values in its attributes. */
import { DOMParser, type Element } from "@xmldom/xmldom";
import { blame, UserError } from "../../../util/errors.js";
import { readText } from "../../../util/files.js";
import {
  compose,
  IDENTITY,
  ORIGIN,
  type Pose,
  rotation,
  shift,
  type Vector,
  vectorAt,
  X,
  Y,
  Z,
} from "../simulator/vectors.js";
import { decimal, fileSize, shown } from "./meshes.js";

export type { Element };

const MAX_BYTES = 2e6;
/** The parser takes quadratic time over nested namespaces. */
const LIMITS = [
  ["<", 50_000, "tags"],
  ["xmlns", 1000, "namespaces"],
] as const;

/** ROS reads comments that hold "--", and text before the declaration. XML allows neither, so both are blanked. */
const COMMENTS = /<!--[\s\S]*?(-->|$)|<\?xml\s[^<>]*>/g;

function parse(written: string): Element {
  const text = written.replace(COMMENTS, (comment) => comment.replace(/[^\r\n]/g, ""));
  if (/<!ENTITY/i.test(text))
    throw new Error("it declares XML entities, which are not expanded; write their values out");
  for (const [mark, most, what] of LIMITS) {
    if (text.split(mark, most + 2).length > most + 1) throw new Error(`it is over the limit of ${most} ${what}`);
  }
  let fault: string | undefined;
  const parser = new DOMParser({
    onError(_, message, { locator }) {
      fault ??= `${locator?.lineNumber ? `near line ${locator.lineNumber}: ` : ""}${message.split("\n")[0]?.slice(0, 200)}`;
      throw new Error(fault);
    },
  });
  let root: Element | null;
  try {
    root = parser.parseFromString(text, "text/xml").documentElement;
  } catch (error) {
    throw fault ? new Error(`it is not valid XML: ${fault}`) : error;
  }
  if (root?.tagName !== "robot") throw new Error("it is no URDF, since its outer element is not <robot>");
  if (root.getElementsByTagName("*").filter(({ prefix }) => prefix === "xacro").length > 0) {
    throw new Error("it holds xacro macros; expand them with xacro first");
  }
  return root;
}

/** Reads a URDF file, and gives its <robot> element. */
export function readRobot(path: string): Element {
  const size = fileSize(path);
  if (size === undefined) throw new UserError(`${path}: there is no such file`);
  if (size > MAX_BYTES) throw new UserError(`${path}: it is over the limit of ${MAX_BYTES / 1e6} MB for a URDF`);
  const text = readText(path);
  return blame(path, () => parse(text));
}

export function childrenOf(parent: Element | undefined, tag?: string): Element[] {
  const found: Element[] = [];
  for (let node = parent?.firstChild; node; node = node.nextSibling) {
    if (node.nodeType === node.ELEMENT_NODE && (tag ?? node.nodeName) === node.nodeName) found.push(node as Element);
  }
  return found;
}

export const childOf = (parent: Element | undefined, tag?: string): Element | undefined => childrenOf(parent, tag)[0];

export function textOf(element: Element, attribute: string): string {
  const text = element.getAttribute(attribute)?.trim();
  if (!text) throw new Error(`<${element.tagName}> on line ${element.lineNumber} has no ${attribute}`);
  return text;
}

/** Reads an attribute of `count` numbers. It is required unless there is a `fallback`. */
export function numbersOf(
  element: Element | undefined,
  attribute: string,
  count: number,
  fallback?: readonly number[],
): number[] {
  if (!element || (fallback && !element.getAttribute(attribute)?.trim())) return [...(fallback ?? [])];
  const text = textOf(element, attribute);
  return blame(`<${element.tagName} ${attribute}> on line ${element.lineNumber}`, () => {
    const numbers = text.split(/\s+/).map(decimal);
    if (numbers.length !== count)
      throw new Error(`expected ${count} number${count > 1 ? "s" : ""}, not ${shown(text)}`);
    return numbers;
  });
}

export function numberOf(element: Element | undefined, attribute: string, fallback?: number): number {
  return numbersOf(element, attribute, 1, fallback === undefined ? undefined : [fallback])[0] as number;
}

export function vectorOf(element: Element | undefined, attribute: string, fallback?: Vector): Vector {
  return vectorAt(numbersOf(element, attribute, 3, fallback), 0);
}

/** Reads an element's <origin>. Roll, pitch and yaw turn about the fixed axes x, y and z, in that order. */
export function originOf(parent: Element): Pose {
  const origin = childOf(parent, "origin");
  if (!origin) return IDENTITY;
  const [roll, pitch, yaw] = vectorOf(origin, "rpy", ORIGIN);
  return compose(shift(vectorOf(origin, "xyz", ORIGIN)), rotation(Z, yaw), rotation(Y, pitch), rotation(X, roll));
}
