/** The suction cup's pull, in MuJoCo. The model has joints and masses only: no shapes, contacts or gravity. */
import type { MainModule, MjData, MjModel } from "@mujoco/mujoco";
import { LRUCache } from "lru-cache";
import { must } from "../../../util/errors.js";
import { BASE, jointValue, type Part, partPoses } from "./object.js";
import { cross, dot, inverse, length, mapPoint, minus, plus, times, type Vector, vectorAt } from "./vectors.js";
import type { Touch } from "./view.js";

const PULL_LENGTH = 0.4;
const STIFFNESS = 500;
const [STEPS, STEP_SECONDS] = [250, 0.002];
/** By ManipLLM's rule, a pull succeeds if the joint's motion and the cosine between pull and travel are above these. */
export const LEAST_MOTION = 0.03;
const LEAST_COSINE = 0.3;

/** The largest size of an object. The simulation is stable on a lever of up to 2 / (0.002 √(500 / 0.1)) = 14. */
export const MAX_REACH = 10;

export interface PullResult {
  success: boolean;
  /** How far the touched part's joint went, in radians or units of length. */
  motion: number;
  /** The cosine between the touched point's travel and the pull, or 0 if the point did not move. */
  cosine: number;
}

const STILL: PullResult = { success: false, motion: 0, cosine: 0 };

/** Stiff settings for joint limits, since MuJoCo's default ones give way by about LEAST_MOTION under this pull. */
const HARD = { ref: `${2 * STEP_SECONDS} 1`, imp: "0.999 0.9999 0.001" };

/** Writes MuJoCo's model of the parts. Joints are named by index, so that no text of the user's enters the XML. */
function mjcf(parts: readonly Part[]): string {
  const children = (parent: number): string =>
    parts.map((part, i) => (part.parent === parent ? body(part, i) : "")).join("");
  const body = ({ origin, slides, axis, limits, mimic }: Part, i: number): string =>
    `<body pos="${origin.at.join(" ")}" xyaxes="${[...origin.x, ...origin.y].join(" ")}">
      <inertial pos="0 0 0" mass="1" diaginertia="0.1 0.1 0.1"/>
      <joint name="${i}" type="${slides ? "slide" : "hinge"}" axis="${axis.join(" ")}" damping="1"
        ${limits && !mimic ? `range="${limits.join(" ")}"` : ""} solreflimit="${HARD.ref}" solimplimit="${HARD.imp}"/>
      ${children(i)}
    </body>`;
  const couplings = parts.map(({ mimic }, i) =>
    mimic
      ? `<joint joint1="${i}" joint2="${mimic.part}" polycoef="${mimic.offset} ${mimic.multiplier} 0 0 0"
          solref="${HARD.ref}" solimp="${HARD.imp}"/>`
      : "",
  );
  return `<mujoco>
    <compiler angle="radian"/>
    <size memory="${64 + Math.ceil(parts.length ** 2 / 4)}K"/>
    <option timestep="${STEP_SECONDS}" gravity="0 0 0"><flag contact="disable"/></option>
    <worldbody>${children(BASE)}</worldbody>
    <equality>${couplings.join("")}</equality>
  </mujoco>`;
}

let loading: Promise<MainModule> | undefined;

/** The latest compiled models. MuJoCo's objects live outside JavaScript's heap, and are freed by hand. */
const compiled = new LRUCache<readonly Part[], { model: MjModel; data: MjData }>({
  max: 16,
  dispose({ model, data }) {
    data.delete();
    model.delete();
  },
});

/** Returns where the touched point and its joint end up. It never yields, so that pulls cannot interleave. */
function simulate(mujoco: MainModule, parts: readonly Part[], touch: Touch): { end: Vector; value: number } {
  if (!compiled.has(parts)) {
    const model = mujoco.MjModel.from_xml_string(mjcf(parts));
    compiled.set(parts, { model, data: new mujoco.MjData(model) });
  }
  const { model, data } = must(compiled.get(parts));
  mujoco.mj_resetData(model, data);
  // Views into MuJoCo's heap are emptied when it grows, which compiling does and stepping does not.
  const {
    qpos,
    xpos,
    xmat,
    xfrc_applied: wrench,
  } = data as Record<"qpos" | "xpos" | "xmat" | "xfrc_applied", Float64Array>;
  qpos.set(parts.map((part) => jointValue(parts, part)));
  const body = touch.part + 1;
  const held = mapPoint(inverse(must(partPoses(parts)[touch.part])), touch.point);
  const coordinate = (row: number): number => dot(vectorAt(xmat, 9 * body + 3 * row), held);
  for (let step = 1; ; step++) {
    mujoco.mj_step1(model, data);
    const lever: Vector = [coordinate(0), coordinate(1), coordinate(2)];
    const point = plus(vectorAt(xpos, 3 * body), lever);
    if (step > STEPS) {
      // MuJoCo starts again from time 0 when its numbers blow up, and the part would seem not to have moved.
      if (data.time < (STEPS - 0.5) * STEP_SECONDS) throw new Error("the simulation of the pull became unstable");
      return { end: point, value: qpos[touch.part] as number };
    }
    const target = plus(touch.point, times(touch.normal, (PULL_LENGTH * step) / STEPS));
    const force = times(minus(target, point), STIFFNESS);
    wrench.set(force, 6 * body);
    wrench.set(cross(lever, force), 6 * body + 3);
    mujoco.mj_step2(model, data);
  }
}

/** Pulls the touched point along its starting normal by a spring, and judges the result. */
export async function pull(parts: readonly Part[], touch: Touch | undefined): Promise<PullResult> {
  const part = touch && parts[touch.part];
  if (!part) return STILL;
  loading ??= import("@mujoco/mujoco").then(({ default: load }) => load());
  const { end, value } = simulate(await loading, parts, touch);
  const motion = Math.abs(value - jointValue(parts, part));
  const travel = minus(end, touch.point);
  const cosine = length(travel) > 1e-9 ? dot(travel, touch.normal) / length(travel) : 0;
  const span = part.limits ? part.limits[1] - part.limits[0] : Infinity;
  return { success: motion > Math.min(LEAST_MOTION, span / 2) && cosine > LEAST_COSINE, motion, cosine };
}
