import fc from "fast-check";
import { expect, it } from "vitest";
import { keyIndices } from "../../src/model/nn/layout.js";
import { microBatches, partsOf, piecesOf } from "../../src/policy/micro-batches.js";
import { range, sum } from "../../src/util/numbers.js";

/** A term for each node. `lengths` has a length for each level, and nodes differ from their first token on. */
function termsOf(prompt, lengths, shape) {
  const below = (tokens, level) =>
    range(shape[level] ?? 0).flatMap((i) => {
      const own = [...tokens, ...Array(lengths[level]).fill(i + 1)];
      return [{ tokens: own, positions: range(lengths[level], tokens.length) }, ...below(own, level + 1)];
    });
  return below(Array(prompt).fill(0), 0);
}

it.each([
  [4900, [128, 16], 4096],
  [100, [5000, 16], 4096],
  [300, [300, 300], 100],
])("computes a prompt of %d and nodes of %j once, in passes of at most %d", (prompt, lengths, most) => {
  const sizes = piecesOf(microBatches([termsOf(prompt, lengths, [4, 4])], { most, enough: most })).map(
    ({ tokens }) => tokens.length,
  );
  expect(Math.max(...sizes)).toBeLessThanOrEqual(most);
  // A node's last token predicts only its children's first, so each pass below a trunk reads that one again.
  const distinct = prompt + 4 * lengths[0] + 16 * (lengths[1] - 1);
  expect(sum(sizes)).toBeGreaterThanOrEqual(distinct);
  expect(sum(sizes)).toBeLessThanOrEqual(distinct + 20);
});

it("predicts each token from just the tokens before it, however a tree is cut", () => {
  const upTo = (max) => fc.integer({ min: 1, max });
  const node = fc
    .array(fc.tuple(upTo(2), upTo(25)), { minLength: 1, maxLength: 2 })
    .map((runs) => runs.flatMap(([token, count]) => Array(count).fill(token)));
  const thought = fc.record({ own: node, isScored: fc.boolean(), answers: fc.array(node, { maxLength: 3 }) });
  const tree = fc.record({ prompt: node, thoughts: fc.array(thought, { minLength: 1, maxLength: 3 }) });
  const term = (before, own) => ({ tokens: [...before, ...own], positions: range(own.length, before.length) });

  function check({ pieces, terms, rows, tokens, picks, children }, inherited, most) {
    let before = inherited;
    const contexts = pieces.flatMap((layout) => {
      expect(layout.tokens.length).toBeLessThanOrEqual(most);
      const keys = [...layout.tokens, ...before];
      const own = layout.spans.flatMap((span) => {
        const seen = keyIndices(span.keys).map((key) => keys[key]);
        return range(span.count, seen.length - span.count + 1).map((length) => seen.slice(0, length));
      });
      expect(layout.positions).toEqual(own.map((context) => context.length - 1));
      before = own.at(-1);
      return own;
    });
    const wanted = terms.flatMap((each) =>
      each.positions.map((position) => each.tokens.slice(0, position + 1).join("")),
    );
    expect(picks.map((pick) => [...contexts[rows[pick]], tokens[pick]].join(""))).toEqual(wanted);
    for (const child of children) check(child, before, most);
  }

  const property = (trees, most, enough, enoughBelow) => {
    const terms = trees.map(({ prompt, thoughts }) =>
      thoughts.flatMap(({ own, isScored, answers }) => [
        ...(isScored ? [term(prompt, own)] : []),
        ...answers.map((answer) => term([...prompt, ...own], answer)),
      ]),
    );
    const batches = microBatches(terms, { most, enough, enoughBelow });
    const placed = batches.flatMap(partsOf).flatMap((part) => part.terms);
    expect([placed.length, new Set(placed).size]).toEqual([terms.flat().length, terms.flat().length]);
    for (const batch of batches) check(batch, [], most);
  };
  fc.assert(fc.property(fc.array(tree, { minLength: 1, maxLength: 3 }), upTo(150), upTo(150), upTo(150), property), {
    seed: 1,
    numRuns: 150,
  });
});
