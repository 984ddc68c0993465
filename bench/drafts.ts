/**
 * What drafting would save, by a replay of a run's rollouts. A branch's draft is the token that last followed its own
 * last few tokens, in the prompt or in what it and its siblings have written so far. Each draft adds a row to a pass.
 *
 *     npx jiti bench/drafts.ts RUN
 */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Tree } from "../dist/rollout/tree.js";
import { must } from "../dist/util/errors.js";
import { range } from "../dist/util/numbers.js";

const lines = readFileSync(join(must(process.argv[2]), "rollouts.jsonl"), "utf8").trim();
const trees: Tree[] = lines.split("\n").map((line) => JSON.parse(line).tree);

/** With a `context` of 0 nothing is drafted. */
function replay(context: number): Record<"passes" | "rows" | "drafted" | "accepted", number> {
  const total = { passes: 0, rows: 0, drafted: 0, accepted: 0 };
  for (const { tokens: prompt, children } of trees) {
    const followers = new Map<string, number | undefined>();
    const before = (tokens: number[], at: number): string => String(tokens.slice(at - context, at));
    for (const at of range(prompt.length)) followers.set(before(prompt, at), prompt[at]);
    let going = children.map(({ tokens }) => ({ tokens: [...prompt, ...tokens], at: prompt.length }));
    for (let pass = 1; going.length > 0; pass++) {
      for (const branch of going) {
        const draft = context > 0 ? followers.get(before(branch.tokens, branch.at)) : undefined;
        const [drafted, accepted] = [Number(draft !== undefined), Number(draft === branch.tokens[branch.at])];
        for (const at of range(1 + accepted, branch.at)) followers.set(before(branch.tokens, at), branch.tokens[at]);
        branch.at += 1 + accepted;
        total.rows += 1 + drafted;
        total.drafted += drafted;
        total.accepted += accepted;
      }
      going = going.filter(({ tokens, at }) => at < tokens.length);
      total.passes = Math.max(total.passes, pass);
    }
  }
  return total;
}

console.table(Object.fromEntries([0, 2, 3, 4].map((context) => [`${context} tokens of context`, replay(context)])));
