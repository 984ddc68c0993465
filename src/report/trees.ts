/** The browser of rollout trees. Each tree is an inert template until it is chosen. */
import { join } from "node:path";
import { z } from "zod";
import type { Mark } from "../images/picture.js";
import { type ExampleLine, exampleLine } from "../run/format.js";
import { sampleLines } from "../run/logs.js";
import { present } from "../tasks/reward-values.js";
import { mean } from "../util/numbers.js";
import { fixed, signed } from "./figures.js";
import { type Markup, markup } from "./markup.js";

const MOST_CHARACTERS = 10_000;

const node = z.object({
  text: z.string(),
  advantage: z.number(),
  finish: z.string().optional(),
  forcedClose: z.boolean().optional(),
  value: z.number().nullish(),
  reward: z.number().nullish(),
  rewards: z.record(z.string(), z.number().nullable()).optional(),
  get children() {
    return z.array(node).optional();
  },
});
type Node = z.output<typeof node>;

const example = exampleLine
  .partial({ messages: true, images: true, truth: true, marks: true })
  .extend({ tree: z.object({ children: z.array(node) }) });
type Example = z.output<typeof example>;
type Image = ExampleLine["images"][number];

const leavesOf = (nodes: readonly Node[]): Node[] =>
  nodes.flatMap((parent) => (parent.children ? leavesOf(parent.children) : [parent]));

function text(whole: string): Markup {
  const [half, over] = [MOST_CHARACTERS / 2, whole.length - MOST_CHARACTERS];
  const shown =
    over > 0 ? `${whole.slice(0, half)}\n[${fixed(over, 0)} characters left out]\n${whole.slice(-half)}` : whole;
  return markup`<div class="text">${shown}</div>`;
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
function picture({ width, height, jpeg }: Image, index: number, marks: readonly Mark[], reuse = false): Markup {
  const frame = markup`width="${width}" height="${height}"`;
  const image = reuse
    ? markup`<use href="#image-${index}"/>`
    : markup`<image id="image-${index}" ${frame} preserveAspectRatio="none" href="data:image/jpeg;base64,${jpeg}"/>`;
  return markup`<svg viewBox="0 0 ${width} ${height}" role="img" aria-label="Image ${index + 1}">${image}${marks.map(drawn)}</svg>`;
}

const brief = (value: number | null | undefined): string => fixed(value).replace(/\.?0+$/, "");

function facts({ children, value, reward, rewards = {}, finish, forcedClose }: Node): string {
  const parts = Object.entries(rewards).map(([name, part]) => `${name}\u00a0${brief(part)}`);
  return [
    children ? `mean reward ${brief(value)}` : reward === null ? "not scored" : `reward ${brief(reward)}`,
    parts.length > 1 && parts.join(", "),
    finish === "length" ? "cut at its limit" : forcedClose && "closed by the sampler",
  ]
    .filter(Boolean)
    .join("\n");
}

function treeView({ tree, messages, images = [], truth = [], marks = [] }: Example): Markup {
  const marksOf = new Map(leavesOf(tree.children).map((leaf, i) => [leaf, marks[i] ?? []]));
  const level = (nodes: readonly Node[], parents: readonly number[]): Markup => {
    const views = nodes.map((child, i) => {
      const [path, own, { children, advantage }] = [[...parents, i + 1], marksOf.get(child) ?? [], child];
      const kind = children ? (parents.length > 0 ? "Branch" : "Thought") : parents.length > 0 ? "Answer" : "Response";
      const card = markup`<article class="node ${advantage > 0 && "up"}${advantage < 0 && "down"}">
<header><b>${kind} ${path.join(".")}</b><b class="advantage" title="Advantage">${signed(advantage, 2)}</b></header>
<p class="facts">${facts(child)}</p>${text(child.text)}
${images[0] && own.length > 0 && picture(images[0], 0, [...truth, ...own], true)}</article>`;
      return children ? markup`<div class="branch">${card}${level(children, path)}</div>` : card;
    });
    return markup`<div class="children">${views}</div>`;
  };
  const turns = messages?.map(({ role, content }) => markup`<p>${role}</p>${text(content)}`);
  const pictures = images.map((image, i) => picture(image, i, i === 0 ? truth : []));
  return markup`${turns && markup`<div class="prompt"><div>${turns}</div>${pictures}</div>`}${level(tree.children, [])}`;
}

const rewardsOf = ({ tree }: Example): number[] => present(leavesOf(tree.children).map(({ reward }) => reward));

/** Nothing for a run that has sampled no tree. */
export function treeBrowser(run: string): Markup {
  const kept = sampleLines(join(run, "examples.jsonl"), example, 200, 16e6);
  const examples = kept.length > 0 ? kept : sampleLines(join(run, "rollouts.jsonl"), example, 16, 4e6);
  if (examples.length === 0) return markup``;
  // A tree whose rewards are all equal teaches nothing, and shows as little.
  const opening = examples.findLast((shown) => new Set(rewardsOf(shown)).size > 1) ?? examples.at(-1);
  const options = examples.map((shown) => {
    const label = `Step ${shown.step}, row ${shown.row}: mean reward ${fixed(mean(rewardsOf(shown)))}`;
    return markup`<option ${shown === opening && "selected"}>${label}</option>`;
  });
  const roles = new Set(
    examples.flatMap(({ truth = [], marks = [] }) => [truth, ...marks].flat()).map(({ role }) => role),
  );
  const key = [...roles].map((role) => markup`<span class="key ${role}">${role}</span>`);
  return markup`<h2>Rollout trees</h2>
<p>The signed number is the advantage: training makes green text likelier, and red text less likely.
${kept.length === 0 && "This run has kept no prompts as text. "}${roles.size > 0 && markup`On images:${key}`}</p>
<nav><button id="earlier">Earlier</button><select aria-label="Tree">${options}</select><button id="later">Later</button></nav>
<div id="tree"></div>${examples.map((shown) => markup`<template>${treeView(shown)}</template>`)}`;
}
