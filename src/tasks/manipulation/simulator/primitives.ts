/** Solids that fill the unit cube around the origin, as triangles: nine numbers each. */
import { range } from "../../../util/numbers.js";

type Profile = [radius: number, z: number][];

/** Sweeps a profile about z. */
function lathe(profile: Profile, sides: number, phase = 0): Float32Array {
  const corner = (ring: number, side: number): number[] => {
    const [radius = 0, z = 0] = profile[ring] ?? [];
    const angle = phase + (2 * Math.PI * (side % sides)) / sides;
    return [radius * Math.cos(angle), radius * Math.sin(angle), z];
  };
  const triangles = range(profile.length - 1).flatMap((ring) =>
    range(sides).flatMap((side) => [
      ...(profile[ring]?.[0] ? [corner(ring, side), corner(ring, side + 1), corner(ring + 1, side)] : []),
      ...(profile[ring + 1]?.[0] ? [corner(ring, side + 1), corner(ring + 1, side + 1), corner(ring + 1, side)] : []),
    ]),
  );
  return Float32Array.from(triangles.flat());
}

const prism = (radius: number): Profile => [
  [0, -0.5],
  [radius, -0.5],
  [radius, 0.5],
  [0, 0.5],
];

const RINGS = 12;
const halfCircle: Profile = range(RINGS + 1).map((ring) => {
  const angle = (Math.PI * ring) / RINGS;
  return [ring % RINGS === 0 ? 0 : Math.sin(angle) / 2, -Math.cos(angle) / 2];
});

export const BOX = lathe(prism(Math.SQRT1_2), 4, Math.PI / 4);
/** The cylinder's axis is z. */
export const CYLINDER = lathe(prism(0.5), 24);
export const SPHERE = lathe(halfCircle, 24);
