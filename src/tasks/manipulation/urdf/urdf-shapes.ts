/** The shapes of a URDF's links. */
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import type { Shape } from "../simulator/object.js";
import { BOX, CYLINDER, SPHERE } from "../simulator/primitives.js";
import { compose, type Pose, stretch, type Vector } from "../simulator/vectors.js";
import { asColour, fileSize, MAX_TRIANGLES, MeshReader, type Patch, shown, tooManyTriangles } from "./meshes.js";
import { childOf, childrenOf, type Element, numberOf, numbersOf, originOf, textOf, vectorOf } from "./urdf-xml.js";

const GREY: Vector = [0.7, 0.7, 0.7];
const MAX_SHAPES = 10_000;

function foldersAbove(folder: string): string[] {
  return dirname(folder) === folder ? [folder] : [folder, ...foldersAbove(dirname(folder))];
}

/** A package is looked for in each folder from the URDF's own up; failing that, as one of them under another name. */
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

export class LinkShapes {
  readonly all: Shape[] = [];
  private triangles = 0;
  private readonly meshes = new MeshReader();
  private readonly named = new Map<string | null, Vector>();

  /** `folder` is what relative paths start from. */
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
