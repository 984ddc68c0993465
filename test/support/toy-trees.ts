/** A policy with so few sequences that all can be listed, and trees drawn from it with the sampler's own uniforms. */
import { uniformsFor } from "../../src/rollout/siblings.js";
import { range, sum } from "../../src/util/numbers.js";
import { keyedUniform } from "../../src/util/random.js";

const known = new Map();

/** Of three tokens, after these. */
export function chancesAfter(tokens, sharpness) {
  const name = `${sharpness} ${tokens}`;
  if (!known.has(name)) {
    const weights = range(3).map((token) => Math.exp(sharpness * keyedUniform(["toy", ...tokens, token])));
    known.set(
      name,
      weights.map((weight) => weight / sum(weights)),
    );
  }
  return known.get(name);
}

export function allSequences(length, sharpness, tokens = [], chance = 1) {
  if (tokens.length === length) return [{ tokens, chance }];
  return chancesAfter(tokens, sharpness).flatMap((next, token) =>
    allSequences(length, sharpness, [...tokens, token], chance * next),
  );
}

/** `count` sibling nodes of `length` tokens, which follow `before`. */
export function drawSiblings({ key, count, length, sharpness, sampling, before = [] }) {
  const branches = range(count).map((i) => ({
    key: [...key, i],
    prefixSiblings: range(count),
    tokens: [],
    logprobs: [],
  }));
  for (const inNode of range(length)) {
    const groups = new Map();
    for (const branch of branches) groups.set(`${branch.tokens}`, [...(groups.get(`${branch.tokens}`) ?? []), branch]);
    for (const group of groups.values()) {
      const chances = chancesAfter([...before, ...group[0].tokens], sharpness);
      const { uniforms, assign } = uniformsFor(
        group.map((branch) => ({ ...branch, inNode })),
        sampling,
      );
      const tokens = uniforms.map((u) => Number(u >= chances[0]) + Number(u >= chances[0] + chances[1]));
      for (const [i, { token, prefixSiblings }] of assign(tokens.map((token) => ({ token }))).entries()) {
        group[i].tokens.push(token);
        group[i].logprobs.push(Math.log(chances[token]));
        group[i].prefixSiblings = prefixSiblings;
      }
    }
  }
  return branches.map(({ tokens, logprobs }) => ({ tokens, logprobs }));
}

/** `reward` takes the tokens of a thought and of an answer. */
export function toyTree(key, { thoughts, answers }, { sampling, sharpness = 5, lengths = [8, 3], reward = () => 0 }) {
  const before = [Math.floor(keyedUniform(key) * 4)];
  const own = { sampling, sharpness };
  const children = drawSiblings({ ...own, key, count: thoughts, length: lengths[0], before }).map((thought, k) => ({
    ...thought,
    children: drawSiblings({
      ...own,
      key: [...key, k],
      count: answers,
      length: lengths[1],
      before: [...before, ...thought.tokens],
    }).map((answer) => ({ ...answer, reward: reward(thought.tokens, answer.tokens) })),
  }));
  return { tree: { tokens: [...key, ...range(10)], children } };
}
