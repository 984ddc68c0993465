/** The browser of rollout trees. Each tree is an inert template until it is chosen. */
import { join } from "node:path";
import { z } from "zod";
import { isFlat } from "../../objective/advantages.js";
import { exampleLine, turnMessage } from "../../run/format.js";
import { type OnDamage, sampleLines } from "../../run/logs.js";
import { present } from "../../scoring/metrics.js";
import { must } from "../../util/errors.js";
import { deviation, mean } from "../../util/numbers.js";
import { brief, rounded, signed } from "../number-text.js";
import { markKey, picture, rewardParts, text, turnsView } from "../page/exhibits.js";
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

/** A field of this many characters that stands in the prompt is the question, and is not shown again. */
const LEAST_QUOTED = 40;

/** The row's fields that its prompt does not already show, such as its gold answer. */
function fieldsView({ data = {}, messages = [] }: Example): Markup | false {
  const isShown = (value: string): boolean =>
    messages.some(({ content }) => content === value || (value.length >= LEAST_QUOTED && content.includes(value)));
  const fields = Object.entries(data)
    .map(([name, value]) => ({ name, value: typeof value === "string" ? value : JSON.stringify(value) }))
    .filter(({ value }) => !isShown(value))
    .map(({ name, value }) => markup`<dt>${name}</dt><dd>${text(value, 600)}</dd>`);
  return fields.length > 0 && markup`<dl class="fields">${fields}</dl>`;
}

/** What to call the nodes at a depth. Siblings are alternatives to one another, so no name suggests a sequence. */
function kindOf({ tree: { children } }: Example, depth: number, isLeaf: boolean): string {
  const hasTurns = (nodes: readonly Node[]): boolean =>
    nodes.some((one) => one.messages ?? hasTurns(one.children ?? []));
  if (!hasTurns(children)) return depth === 0 ? (isLeaf ? "Response" : "Thought") : isLeaf ? "Answer" : "Branch";
  if (depth > 0) return "Continuation";
  return isLeaf ? "Episode" : children.every(({ messages }) => messages) ? "Opening" : "Thought";
}

function treeView(shown: Example): Markup {
  const { tree, messages, images = [], truth = [], marks = [] } = shown;
  const marksOf = new Map(leavesOf(tree.children).map((leaf, i) => [leaf, marks[i] ?? []]));
  const level = (nodes: readonly Node[], parents: readonly number[], above = ""): Markup => {
    const views = nodes.map((child, i) => {
      const [path, own, { children, advantage }] = [[...parents, i + 1], marksOf.get(child) ?? [], child];
      const kind = kindOf(shown, parents.length, !children);
      const card = markup`<article class="node ${advantage > 0 && "up"}${advantage < 0 && "down"}">
<header><b>${kind} ${path.join(".")}</b><b class="advantage" title="Advantage">${signed(advantage, 2)}</b></header>
<p class="facts">${facts(child)}</p>${contentOf(child, above)}
${images[0] && own.length > 0 && picture(images[0], "0", [...truth, ...own], true)}</article>`;
      return children
        ? markup`<div class="branch">${card}${level(children, path, child.messages ? "" : above + child.text)}</div>`
        : card;
    });
    return markup`<div class="children">${views}</div>`;
  };
  const turns = messages?.map(({ role, content }) => markup`<p>${role}</p>${text(content)}`);
  const pictures = images.map((image, i) => picture(image, String(i), i === 0 ? truth : []));
  return markup`${turns && markup`<div class="prompt"><div>${turns}${fieldsView(shown)}</div>${pictures}</div>`}${level(tree.children, [])}`;
}

const rewardsOf = ({ tree }: Example): number[] => present(leavesOf(tree.children).map(({ reward }) => reward));

/** What the page's script lists and filters a tree by. */
export interface TreeEntry {
  /** The tree's name in the page's address. */
  key: string;
  label: string;
  /** The mean reward, or null if no answer was scored. */
  reward: number | null;
  /** The standard deviation of the rewards. */
  spread: number;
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
      spread: isFlat(rewards) ? 0 : deviation(rewards),
      isFlat: isFlat(rewards),
    };
  });
}

/** The section of trees, which is empty for a run that has sampled none. */
export function treeBrowser(run: string, onDamage: OnDamage): Markup {
  const kept = sampleLines(join(run, "examples.jsonl"), example, 200, 16e6, onDamage);
  const examples = kept.length > 0 ? kept : sampleLines(join(run, "rollouts.jsonl"), example, 16, 4e6, onDamage);
  if (examples.length === 0) return markup``;
  const entries = entriesOf(examples);
  // The page opens on a tree whose rewards differ, since one with equal rewards has no advantages to show.
  const opening = must(entries.findLast((entry) => !entry.isFlat) ?? entries.at(-1));
  const key = markKey(examples.flatMap(({ truth = [], marks = [] }) => [truth, ...marks].flat()));
  const templates = entries.map(
    (entry, i) =>
      markup`<template data-entry="${JSON.stringify(entry)}"><h3>${entry.label}</h3>${treeView(must(examples[i]))}</template>`,
  );
  return markup`<section id="trees" data-opening="${opening.key}"><h2>Rollout trees</h2>
<p>A sample of the training prompts, each with all that the model wrote for it. The signed number is the advantage: training
makes green text likelier, and red text less likely.
${kept.length === 0 && "This run has kept no prompts as text, so the search reads the responses. "}${key}</p>
<div class="controls"><label class="wide">Search prompts and fields <input autocomplete="off" type="search" name="words"></label>
<label>Mean reward from <input autocomplete="off" type="number" step="any" name="least"></label>
<label>up to <input autocomplete="off" type="number" step="any" name="most"></label>
<label>Sort by <select autocomplete="off" name="order"><option value="step">Step</option><option value="lowest">Lowest mean reward</option>
<option value="highest">Highest mean reward</option><option value="spread">Rewards that differ most</option></select></label>
<label class="tick"><input autocomplete="off" type="checkbox" name="differs"> Only where rewards differ</label><output></output></div>
<nav><button id="earlier">Previous</button><select aria-label="Tree" autocomplete="off"></select><button id="later">Next</button></nav>
<div id="tree"></div>${templates}</section>`;
}
