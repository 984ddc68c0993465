/** What a model read and wrote: text, rewards, and pictures with marks on them. */
import type { Mark } from "../../images/picture.js";
import type { StoredImage, TurnMessage } from "../../run/format.js";
import { brief, fixed } from "../number-text.js";
import { type Markup, markup } from "./markup.js";

const MOST_CHARACTERS = 10_000;

export function text(whole: string, most = MOST_CHARACTERS): Markup {
  const [half, over] = [Math.floor(most / 2), whole.length - most];
  const shown =
    over > 0 ? `${whole.slice(0, half)}\n[${fixed(over, 0)} characters left out]\n${whole.slice(-half)}` : whole;
  return markup`<div class="text">${shown}</div>`;
}

/** An episode's messages: what the model said and called, and what came back. */
export function turnsView(turns: readonly TurnMessage[], most?: number): Markup {
  const part = (kind: string, label: string, content: string): Markup =>
    markup`<div class="turn ${kind}"><p class="facts">${label}</p>${text(content, most)}</div>`;
  const views = turns.flatMap(({ role, content, name, is_error: isError, tool_calls: calls = [] }) => {
    if (role === "tool") return part("reply", `${isError ? "error from" : "result of"} ${name || "a call"}`, content);
    if (role !== "assistant") return part("reply", role, content);
    const made = calls.map(({ function: { name: called, arguments: input } = {} }) =>
      typeof input === "string"
        ? part("call", "malformed call", input)
        : part("call", `calls ${called}`, JSON.stringify(input ?? {})),
    );
    return [...(content !== "" || calls.length === 0 ? [text(content, most)] : []), ...made];
  });
  return markup`${views}`;
}

/** Lists the rewards by name. A single reward is not listed, since the total shows it already. */
export function rewardParts(rewards: Record<string, number | null>): string {
  const parts = Object.entries(rewards).map(([name, part]) => `${name}\u00a0${brief(part)}`);
  return parts.length > 1 ? parts.join(", ") : "";
}

/** Explains the colours of these marks, if there are any. */
export function markKey(marks: readonly Mark[]): Markup | false {
  const roles = [...new Set(marks.map(({ role }) => role))];
  return roles.length > 0 && markup`On images:${roles.map((role) => markup`<span class="key ${role}">${role}</span>`)}`;
}

/** Draws a mark. Each stroke lies on a dark one, to show on any picture. A dot is a stroke of no length. */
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

/** An image with marks on it. With `reuse` it refers to the prompt's image of that `id`, so that the page holds it once. */
export function picture(
  { width, height, jpeg }: StoredImage,
  id: string,
  marks: readonly Mark[],
  reuse = false,
): Markup {
  const frame = markup`width="${width}" height="${height}"`;
  const image = reuse
    ? markup`<use href="#image-${id}"/>`
    : markup`<image id="image-${id}" ${frame} preserveAspectRatio="none" href="data:image/jpeg;base64,${jpeg}"/>`;
  return markup`<svg viewBox="0 0 ${width} ${height}" role="img" aria-label="The row's image">${image}${marks.map(drawn)}</svg>`;
}
