/** A scene is the plain data that fixes a picture and every pull on it. */
import { LRUCache } from "lru-cache";
import { blame, UserError } from "../../../util/errors.js";
import { largest, sum } from "../../../util/numbers.js";
import { type Kind, makeObject } from "../objects/kinds.js";
import { readUrdf } from "../urdf/urdf.js";
import { type Articulated, type Bounds, boundsOf, type Part, partPoses, scaled, withJoints } from "./object.js";
import { MAX_REACH } from "./physics.js";
import { length, minus } from "./vectors.js";
import { type Camera, View } from "./view.js";

export interface Scene {
  /** A URDF's absolute path, or a generated object. */
  source: string | { kind: Kind; number: number };
  camera: Camera;
  /** The picture's side, in pixels. */
  size: number;
  /** The values at which joints start, by name and before scaling. */
  joints: Record<string, number>;
  scale: number;
}

export const sceneKey = ({ source, camera, size, joints, scale }: Scene): string =>
  JSON.stringify([source, camera, size, joints, scale]);

const nameOf = (source: Scene["source"]): string =>
  typeof source === "string" ? source : `${source.kind} ${source.number}`;
const bytesOf = ({ shapes }: Articulated): number => sum(shapes.map(({ triangles }) => triangles.byteLength));

const CACHE_BYTES = 200e6;

/** Builds scenes, and caches the latest ones, since a step draws each of its scenes and then pulls on it many times. */
export class SceneCache {
  private readonly files = new LRUCache<string, Articulated>({
    max: 256,
    maxSize: CACHE_BYTES,
    sizeCalculation: bytesOf,
  });
  private readonly views = new LRUCache<string, View>({
    max: 64,
    maxSize: CACHE_BYTES,
    sizeCalculation: ({ size, object }) => 8 * size * size + bytesOf(object),
  });
  /** What checking a row needs to know of each file, so that rows in any order read it only once. */
  private readonly summaries = new Map<string, Bounds & { parts: Part[] }>();

  object(source: Scene["source"]): Articulated {
    if (typeof source !== "string") return makeObject(source.kind, source.number);
    const object = this.files.get(source) ?? readUrdf(source);
    this.files.set(source, object);
    return object;
  }

  summary(source: Scene["source"]): Bounds & { parts: Part[] } {
    const known = typeof source === "string" && this.summaries.get(source);
    if (known) return known;
    const object = this.object(source);
    const summary = { ...boundsOf(object), parts: object.parts };
    if (!(summary.across > 1e-6)) throw new UserError(`${nameOf(source)}: its shapes have no size`);
    if (typeof source === "string") this.summaries.set(source, summary);
    return summary;
  }

  check({ source, joints, scale }: Scene): void {
    // A generated object that the row leaves as it is need not be built.
    if (typeof source !== "string" && scale === 1 && Object.keys(joints).length === 0) return;
    const { centre, across, parts } = this.summary(source);
    blame(nameOf(source), () => {
      const offsets = partPoses(withJoints(parts, joints)).map(({ at }) => length(minus(at, centre)));
      const reach = scale * (largest(offsets) + across);
      if (reach <= MAX_REACH) return;
      throw new Error(
        `with its joints it spans ${reach.toPrecision(3)}, over the limit of ${MAX_REACH}; give the row a smaller "scale"`,
      );
    });
  }

  view(scene: Scene): View {
    const key = sceneKey(scene);
    const view = this.views.get(key) ?? this.build(scene);
    this.views.set(key, view);
    return view;
  }

  private build({ source, camera, size, joints, scale }: Scene): View {
    const { parts, shapes } = this.object(source);
    return blame(
      nameOf(source),
      () => new View(scaled({ parts: withJoints(parts, joints), shapes }, scale), camera, size),
    );
  }
}
