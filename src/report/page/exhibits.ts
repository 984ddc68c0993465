/** What a model read and wrote: text, rewards, and pictures with marks on them. */
import type { Mark } from "../../images/picture.js";
import type { ExampleLine } from "../../run/format.js";
import { brief, fixed } from "../figures.js";
import { type Markup, markup } from "./markup.js";

const MOST_CHARACTERS = 10_000;

export type Image = ExampleLine["images"][number];

export function text(whole: string, most = MOST_CHARACTERS): Markup {
  const [half, over] = [Math.floor(most / 2), whole.length - most];
  const shown =
    over > 0 ? `${whole.slice(0, half)}\n[${fixed(over, 0)} characters left out]\n${whole.slice(-half)}` : whole;
  return markup`<div class="text">${shown}</div>`;
}

/** Empty for a single reward, which the total tells already. */
export function rewardParts(rewards: Record<string, number | null>): string {
  const parts = Object.entries(rewards).map(([name, part]) => `${name}\u00a0${brief(part)}`);
  return parts.length > 1 ? parts.join(", ") : "";
}

/** Each stroke lies on a dark one, to show on any picture. A dot is a stroke of no length. */
function drawn({ shape, points, role }: Mark): Markup {
  const [first, second] = points;
  if (!first) return markup``;
  const corners = shape === "box" && second ? [first, [second[0], first[1]], second, [first[0], second[1]]] : points;
  const stroke = (path: string, kind: string): Markup =>
    markup`<path class="mark edge ${kind}" d="${path}"/><path class="mark ${role} ${kind}" d="${path}"/>`;
  const dots = shape === "points" ? points : shape === "path" ? [first] : [];
  return markup`${shape !== "points" && stroke(`M${corners.join("L")}${shape === "path" ? "" : "Z"}`, "")}${
    dots.length > 0 && stroke(dots.map((dot) => `M${dot}h0`).join(""), "dot")
  }`;
}

/** Answers reuse the prompt's picture, so that the page holds it once. */
export function picture({ width, height, jpeg }: Image, index: number, marks: readonly Mark[], reuse = false): Markup {
  const frame = markup`width="${width}" height="${height}"`;
  const image = reuse
    ? markup`<use href="#image-${index}"/>`
    : markup`<image id="image-${index}" ${frame} preserveAspectRatio="none" href="data:image/jpeg;base64,${jpeg}"/>`;
  return markup`<svg viewBox="0 0 ${width} ${height}" role="img" aria-label="Image ${index + 1}">${image}${marks.map(drawn)}</svg>`;
}
