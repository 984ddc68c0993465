/** The weights of docs/method.md in steps that mix trees of different depths, against tables worked by hand. */
import { expect, it } from "vitest";
import { termsOf } from "../../src/objective/terms.js";
import { limitsOf } from "../../src/rollout/stages.js";

const node = (length, children) => ({ tokens: Array(length).fill(1), logprobs: Array(length).fill(-1), children });
const treeOf = (...children) => ({ tokens: [0], children });

// Depth first, its nodes have 2, 1, 3, 6, 2 and 4 tokens: 8 in the thoughts and 10 in the answers.
const TAGGED = treeOf(node(2, [node(1), node(3)]), node(6, [node(2), node(4)]));
const UNTAGGED = treeOf(node(1), node(3));
// One thought of 4 tokens and one call of 5. Each of its two last turns has 2 sampled tokens after a written one.
const lastTurn = () => ({ tokens: [1, 1, 1], logprobs: [null, -1, -1] });
const EPISODE = treeOf(node(4, [node(5, [lastTurn(), lastTurn()])]));
const LIMITS = new Map([
  [TAGGED, [6, 4]],
  [UNTAGGED, [4]],
  [EPISODE, [6, 5, 20]],
]);

function expectDivisors(trees, settings, wanted) {
  const terms = termsOf(trees, settings, (i) => LIMITS.get(trees[i]));
  expect(terms.map((group) => group.map((term) => 1 / term.weight))).toEqual(
    wanted.map((group) => group.map((divisor) => expect.closeTo(divisor, 9))),
  );
}

it.each([
  // 2 prompts × 2 or 4 nodes × the node's tokens.
  [{ lossType: "grpo" }, [8, 8, 24, 24, 16, 32], [4, 12]],
  [{ lossType: "grpo", answerWeight: 2 }, [8, 4, 12, 24, 8, 16], [4, 12]],
  // 2 prompts × 2 or 4 nodes × the limit of 6 or 4.
  [{ lossType: "dr_grpo" }, [24, 32, 32, 24, 32, 32], [16, 16]],
  // The first level has 8 + 4 tokens. The answers have 10, and half of the prompts have answers.
  [{ lossType: "dapo" }, [12, 20, 20, 12, 20, 20], [12, 12]],
  [{ lossType: "cispo" }, [12, 20, 20, 12, 20, 20], [12, 12]],
  // The responses have 3, 5, 8 and 10 tokens, so they divide by 24, 40, 64 and 80. A thought is in two of them.
  [{ lossType: "grpo", answerWeight: "tokens" }, [15, 24, 40, 320 / 9, 64, 80], [4, 12]],
  [{ lossType: "dr_grpo", answerWeight: "tokens" }, [40, 80, 80, 40, 80, 80], [16, 16]],
  // Four responses have 26 tokens. Two have 4, which count twice: 34 in all.
  [{ lossType: "dapo", answerWeight: "tokens" }, [17, 34, 34, 17, 34, 34], [17, 17]],
])("%j weighs a tagged and an untagged prompt", (settings, ...wanted) => {
  expectDivisors([TAGGED, UNTAGGED], settings, wanted);
});

it.each([
  [{ lossType: "grpo" }, [12, 12, 36, 36, 24, 48], [6, 18], [12, 15, 12, 12]],
  // Each tree's own last level is doubled.
  [{ lossType: "grpo", answerWeight: 2 }, [12, 6, 18, 36, 12, 24], [6, 18], [12, 15, 6, 6]],
  [{ lossType: "dr_grpo" }, [36, 48, 48, 36, 48, 48], [24, 24], [18, 15, 120, 120]],
  // The levels count 8 + 4 + 2·4, 10 + 4·5 and 4 tokens, and 3, 2 and 1 of the three prompts have them.
  [{ lossType: "dapo" }, [20, 45, 45, 20, 45, 45], [20, 20], [10, 45 / 4, 12, 12]],
])("%j weighs those beside an episode of three levels", (settings, ...wanted) => {
  expectDivisors([TAGGED, UNTAGGED, EPISODE], settings, wanted);
});

it("gives each task of a mix the token limits of its own levels", () => {
  const limits = { maxThoughtTokens: 6, maxAnswerTokens: 4, maxTurns: 3 };
  const settings = { ...limits, algorithm: "grpo-ma", think: true, branchAfter: ["thought", "result"] };
  const [tagged, untagged] = [["think", "answer"], ["answer"]];
  const tasks = [{}, { agent: {} }].flatMap((task) => [tagged, untagged].map((sections) => ({ ...task, sections })));
  expect(tasks.map((task) => limitsOf(task, settings))).toEqual([[6, 4], [4], [6, 4, 20], [4, 8]]);
});
