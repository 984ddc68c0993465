/** Looks for pixels whose pull succeeds. Kinematics only choose what to try: they never decide a reward. */
import { must } from "../../../util/errors.js";
import { keyedUniform } from "../../../util/random.js";
import { jointValue, partPoses } from "./object.js";
import { LEAST_MOTION, pull } from "./physics.js";
import { cross, dot, length, mapDirection, minus } from "./vectors.js";
import type { View } from "./view.js";

/** A promising pixel's cosine is well above the one that success needs, since a hinged part turns away from the pull as it moves. */
const SAFE_COSINE = 0.6;
const SAFE_LEVER = 0.02;
/** The most pulls that are simulated in each of the two rounds of a search. */
const MAX_TRIALS = 100;

export interface Pixel {
  x: number;
  y: number;
}

/** Lists the pixels on moving parts. A pixel is promising if its joint is free to carry it nearly along its normal. */
export function movingPixels(view: View): (Pixel & { isPromising: boolean })[] {
  const { parts } = view.object;
  const poses = partPoses(parts);
  const pixels: ReturnType<typeof movingPixels> = [];
  for (let y = 0; y < view.size; y++) {
    for (let x = 0; x < view.size; x++) {
      const touch = view.touch(x, y);
      const part = touch && parts[touch.part];
      if (!part) continue;
      const pose = must(poses[touch.part]);
      const axis = mapDirection(pose, part.axis);
      const velocity = part.slides ? axis : cross(axis, minus(touch.point, pose.at));
      const along = dot(velocity, touch.normal);
      const [lower, upper] = part.limits ?? [-Infinity, Infinity];
      const room = along > 0 ? upper - jointValue(parts, part) : jointValue(parts, part) - lower;
      const isFree = room > Math.min(2 * LEAST_MOTION, 0.6 * (upper - lower));
      pixels.push({
        x,
        y,
        isPromising: isFree && Math.abs(along) > Math.max(SAFE_LEVER, SAFE_COSINE * length(velocity)),
      });
    }
  }
  return pixels;
}

/** The pixels of a region whose eight neighbours are in it too. */
function eroded(region: readonly Pixel[], size: number): Pixel[] {
  const stride = size + 2;
  const inside = new Uint8Array(stride * stride);
  for (const { x, y } of region) inside[(y + 1) * stride + x + 1] = 1;
  const isWhole = (at: number): unknown => inside[at] && inside[at + 1] && inside[at + 2];
  return region.filter(
    ({ x, y }) => isWhole(y * stride + x) && isWhole((y + 1) * stride + x) && isWhole((y + 2) * stride + x),
  );
}

/**
 * Finds a pixel whose pull succeeds in the simulator, or gives undefined. It first tries promising pixels away from the
 * edge of their region, and then any that show a moving part.
 */
export async function findPull(view: View, key: string): Promise<Pixel | undefined> {
  const moving = movingPixels(view);
  let inner: Pixel[] = moving.filter(({ isPromising }) => isPromising);
  for (let margin = 0; margin < Math.max(2, view.size / 56); margin++) {
    const smaller = eroded(inner, view.size);
    if (smaller.length === 0) break;
    inner = smaller;
  }
  for (const pool of [inner, moving]) {
    for (let trial = 0; trial < MAX_TRIALS && pool.length > 0; trial++) {
      const { x, y } = must(pool.splice(Math.floor(keyedUniform([key, trial]) * pool.length), 1)[0]);
      if ((await pull(view.object.parts, view.touch(x, y))).success) return { x, y };
    }
  }
  return undefined;
}
