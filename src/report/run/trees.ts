/** The browser of rollout trees. Each tree is an inert template until it is chosen. */
import { join } from "node:path";
import { z } from "zod";
import { isFlat } from "../../objective/advantages.js";
import { exampleLine, turnMessage } from "../../run/format.js";
import { sampleLines } from "../../run/logs.js";
import { present } from "../../scoring/reward-values.js";
import { must } from "../../util/errors.js";
import { mean } from "../../util/numbers.js";
import { brief, rounded, signed } from "../figures.js";
import { picture, rewardParts, text, turnsView } from "../page/exhibits.js";
import { type Markup, markup } from "../page/markup.js";

const node = z.object({
  text: z.string(),
  messages: z.array(turnMessage).optional(),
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

const leavesOf = (nodes: readonly Node[]): Node[] =>
  nodes.flatMap((parent) => (parent.children ? leavesOf(parent.children) : [parent]));

function facts({ children, value, reward, rewards = {}, finish, forcedClose }: Node): string {
  return [
    children ? `mean reward ${brief(value)}` : reward === null ? "not scored" : `reward ${brief(reward)}`,
    rewardParts(rewards),
    finish === "length" ? "cut at its limit" : forcedClose && "closed by the sampler",
  ]
    .filter(Boolean)
    .join("\n");
}

/** A turn is kept whole in the node where it ends, so what the nodes `above` show of it is left out. */
function contentOf({ text: written, messages: [turn, ...later] = [] }: Node, above: string): Markup {
  if (!turn) return text(written);
  const at = turn.content.indexOf(above);
  return turnsView([{ ...turn, content: turn.content.slice(at < 0 ? 0 : at + above.length) }, ...later]);
}

function treeView({ tree, messages, images = [], truth = [], marks = [] }: Example): Markup {
  const marksOf = new Map(leavesOf(tree.children).map((leaf, i) => [leaf, marks[i] ?? []]));
  const level = (nodes: readonly Node[], parents: readonly number[], above = ""): Markup => {
    const views = nodes.map((child, i) => {
      const [path, own, { children, advantage }] = [[...parents, i + 1], marksOf.get(child) ?? [], child];
      const first = child.messages ? "Turn" : "Thought";
      const kind = children ? (parents.length > 0 ? "Branch" : first) : parents.length > 0 ? "Answer" : "Response";
      const card = markup`<article class="node ${advantage > 0 && "up"}${advantage < 0 && "down"}">
<header><b>${kind} ${path.join(".")}</b><b class="advantage" title="Advantage">${signed(advantage, 2)}</b></header>
<p class="facts">${facts(child)}</p>${contentOf(child, above)}
${images[0] && own.length > 0 && picture(images[0], 0, [...truth, ...own], true)}</article>`;
      return children
        ? markup`<div class="branch">${card}${level(children, path, child.messages ? "" : above + child.text)}</div>`
        : card;
    });
    return markup`<div class="children">${views}</div>`;
  };
  const turns = messages?.map(({ role, content }) => markup`<p>${role}</p>${text(content)}`);
  const pictures = images.map((image, i) => picture(image, i, i === 0 ? truth : []));
  return markup`${turns && markup`<div class="prompt"><div>${turns}</div>${pictures}</div>`}${level(tree.children, [])}`;
}

const rewardsOf = ({ tree }: Example): number[] => present(leavesOf(tree.children).map(({ reward }) => reward));

/** What the page's script lists and filters a tree by. */
export interface TreeEntry {
  /** The tree's name in the page's address. */
  key: string;
  label: string;
  /** The mean reward, or null if no answer was scored. */
  reward: number | null;
  isFlat: boolean;
}

function entriesOf(examples: readonly Example[]): TreeEntry[] {
  const keys = examples.map(({ step, row }) => `tree-${step}-${row}`);
  return examples.map((shown, i) => {
    const [key, rewards] = [must(keys[i]), rewardsOf(shown)];
    // The reward is rounded as it is shown, so that a filter set to the shown number finds the tree.
    const reward = rewards.length > 0 ? rounded(mean(rewards)) : null;
    return {
      key: keys.indexOf(key) === i ? key : `${key}-${i}`,
      label: `Step ${shown.step}, row ${shown.row}: mean reward ${brief(reward)}`,
      reward,
      isFlat: isFlat(rewards),
    };
  });
}

/** The section of trees, which is empty for a run that has sampled none. */
export function treeBrowser(run: string): Markup {
  const kept = sampleLines(join(run, "examples.jsonl"), example, 200, 16e6);
  const examples = kept.length > 0 ? kept : sampleLines(join(run, "rollouts.jsonl"), example, 16, 4e6);
  if (examples.length === 0) return markup``;
  const entries = entriesOf(examples);
  // The page opens on a tree whose rewards differ, since one with equal rewards has no advantages to show.
  const opening = must(entries.findLast((entry) => !entry.isFlat) ?? entries.at(-1));
  const roles = new Set(
    examples.flatMap(({ truth = [], marks = [] }) => [truth, ...marks].flat()).map(({ role }) => role),
  );
  const key = [...roles].map((role) => markup`<span class="key ${role}">${role}</span>`);
  const templates = entries.map(
    (entry, i) =>
      markup`<template data-entry="${JSON.stringify(entry)}"><h3>${entry.label}</h3>${treeView(must(examples[i]))}</template>`,
  );
  return markup`<section id="trees" data-opening="${opening.key}"><h2>Rollout trees</h2>
<p>A sample of the training prompts, each with all that the model wrote for it. The signed number is the advantage: training
makes green text likelier, and red text less likely.
${kept.length === 0 && "This run has kept no prompts as text, so the search reads the responses. "}${roles.size > 0 && markup`On images:${key}`}</p>
<div class="controls"><label class="wide">Search the prompts <input autocomplete="off" type="search" name="words"></label>
<label>Mean reward from <input autocomplete="off" type="number" step="any" name="least"></label>
<label>up to <input autocomplete="off" type="number" step="any" name="most"></label>
<label class="tick"><input autocomplete="off" type="checkbox" name="differs"> Only where rewards differ</label><output></output></div>
<nav><button id="earlier">Earlier</button><select aria-label="Tree" autocomplete="off"></select><button id="later">Later</button></nav>
<div id="tree"></div>${templates}</section>`;
}
