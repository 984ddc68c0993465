/**
 * The delta rule in stock operators, for any device. It goes a token at a time in decoding, and otherwise in chunks.
 */
import { scope } from "../../../engine/tensor/scope.js";
import { concat, op, ops, type Tensor, zeros } from "../../../engine/tensor/tensor.js";
import type { Upload } from "../../../engine/tensor/upload.js";
import { must } from "../../../util/errors.js";
import { largest, range } from "../../../util/numbers.js";
import { placed } from "../attention/attend.js";
import { SCRATCH_STATE } from "../pages.js";
import type { Frame, Sampling } from "../pass.js";
import { type Chunk, chunksOf, spanOf } from "./ancestry.js";
import { type Carried, type DeltaHeads, type DeltaInputs, type DeltaPlan, L2_EPS } from "./delta-rule.js";

/** q and k are [T, H, 1, key size], v is [T, H, 1, value size], and g and beta are [T, H, 1, 1]. */
type ByHead = Record<"q" | "k" | "v" | "g" | "beta", Tensor>;
type Rule = (inputs: ByHead, carried: Carried) => Tensor;

const matmul = (a: Tensor, b: Tensor): Tensor => op("matmul", a, b);
const transposed = (x: Tensor): Tensor => x.permute(0, 1, 3, 2);
const joined = (parts: readonly Tensor[]): Tensor => (parts.length === 1 ? must(parts[0]) : concat(parts));
const powerOfTwo = (count: number): number => 2 ** Math.ceil(Math.log2(count));

function mapInputs({ q, k, v, g, beta }: ByHead, change: (x: Tensor) => Tensor): ByHead {
  return { q: change(q), k: change(k), v: change(v), g: change(g), beta: change(beta) };
}

/** Advances several sequences by one token each. It updates `state`, [sequences, H, key size, value size], in place. */
function step({ q, k, v, g, beta }: ByHead, state: Tensor): Tensor {
  op("mul_.Tensor", state, g.exp());
  op("addcmul_", state, transposed(k), v.sub(matmul(k, state)).mul(beta));
  return matmul(q, state);
}

/** Advances the states at these rows of the pool by one token, all at once. */
function stepTogether(inputs: ByHead, pool: Tensor, rows: Tensor): Tensor {
  const state = pool.indexSelect(rows);
  const output = step(inputs, state);
  op("index_copy_", pool, 0, rows, state);
  return output;
}

/**
 * Decoding on a CPU updates one state at a time and in place, so that it stays in the processor's cache between
 * operators.
 */
function stepInTurn({ layout }: Frame, { states }: Sampling): Rule {
  const rows = layout.spans.flatMap(({ count }, i) => range(count).map(() => must(states[i])));
  return (inputs, { pool }) =>
    concat(
      rows.map((row, token) =>
        scope(() =>
          step(
            mapInputs(inputs, (x) => x.narrow(0, token, 1)),
            must(pool).narrow(0, row, 1),
          ),
        ),
      ),
    );
}

/** Decoding takes the first token of every span, then the second of those that have one, and so on. */
function stepwise(frame: Frame, sampling: Sampling, upload: Upload): () => Rule {
  const [{ engine, layout }, { states }] = [frame, sampling];
  if (engine.device === "cpu") return () => stepInTurn(frame, sampling);
  const spans = placed(layout.spans).map((span, i) => ({ ...span, state: must(states[i]) }));
  const tokens = layout.tokens.length;
  if (spans.length === tokens) {
    const uploaded = upload.indices(states);
    return () => {
      const rows = uploaded();
      return (inputs, { pool }) => stepTogether(inputs, must(pool), rows);
    };
  }
  const order: number[] = [];
  let made = 0;
  const steps = range(largest(spans.map(({ count }) => count))).map((offset) => {
    const going = spans.filter(({ count }) => count > offset);
    // A graph is recorded for each size, so sizes are rounded up to keep the graphs few.
    const size = engine.graphs ? Math.min(tokens, Math.max(16, powerOfTwo(going.length))) : going.length;
    for (const [i, { start }] of going.entries()) order[start + offset] = made + i;
    made += size;
    const own = range(size).map((i) => (going[i] ? going[i].start + offset : 0));
    return [upload.indices(own), upload.indices(range(size).map((i) => going[i]?.state ?? SCRATCH_STATE))] as const;
  });
  const uploadedOrder = upload.indices(order);
  return () => {
    const [sent, back] = [steps.map(([own, rows]) => [own(), rows()] as const), uploadedOrder()];
    return (inputs, { pool }) =>
      concat(
        sent.map(([own, rows]) =>
          stepTogether(
            mapInputs(inputs, (x) => x.indexSelect(own)),
            must(pool),
            rows,
          ),
        ),
      ).indexSelect(back);
  };
}

/** The terms of some chunks that do not depend on their first state S. Each is [chunks, H, …]. */
type Prepared = [written: Tensor, erased: Tensor, queries: Tensor, scores: Tensor, keys: Tensor, kept: Tensor];

/**
 * With G the running sum of g, and D[i, j] = exp(G[i] − G[j]) for j ≤ i, what a chunk's tokens add to the state is the
 * solution U of (I + strictly lower part of β·K·Kᵀ∘D)·U = β·V − β·exp(G)·K·S. That is `written` − `erased`·S.
 */
function prepare({ q, k, v, g, beta }: ByHead, isAhead: Tensor): Prepared {
  const sums = op("cumsum", g, 2);
  const [total, fromStart] = [sums.narrow(2, g.size(2) - 1, 1), sums.exp()];
  const between = sums.sub(transposed(sums)).maskedFill(isAhead, -Infinity).exp();
  const system = matmul(k, transposed(k)).mul(between).mul(beta);
  const sides = concat([v.mul(beta), k.mul(beta.mul(fromStart))], 3);
  const [isUpper, isLeft, hasUnitDiagonal] = [false, true, true];
  const solved = op("linalg_solve_triangular", system, sides, isUpper, isLeft, hasUnitDiagonal);
  const [written, erased] = ops("split_with_sizes", solved, [v.size(3), k.size(3)], 3) as [Tensor, Tensor];
  const scores = matmul(q, transposed(k)).mul(between);
  return [written, erased, q.mul(fromStart), scores, transposed(k.mul(total.sub(sums).exp())), total.exp()];
}

function advance(
  [written, erased, queries, scores, keys, kept]: Prepared,
  state: Tensor,
): { output: Tensor; state: Tensor } {
  const added = written.sub(matmul(erased, state));
  const output = matmul(queries, state).add(matmul(scores, added));
  return {
    output: output.permute(0, 2, 1, 3).reshape(-1, output.size(1) * output.size(3)),
    state: op("addcmul", matmul(keys, added), state, kept),
  };
}

function groupBy<T>(items: readonly T[], keyOf: (item: T) => number): Map<number, T[]> {
  const groups = new Map<number, T[]>();
  for (const item of items) groups.get(keyOf(item))?.push(item) ?? groups.set(keyOf(item), [item]);
  return groups;
}

/**
 * The chunked form, for training and prefill. Chunks are padded to a power of two with tokens that change nothing, and
 * all of one size are prepared together. Then the states go down the tree a level at a time.
 */
function chunked({ engine, sampling }: Frame, parents: readonly number[], upload: Upload): () => Rule {
  const sizeOf = ({ count }: Chunk): number => powerOfTwo(count);
  const chunks = chunksOf(parents).sort((a, b) => a.level - b.level || sizeOf(a) - sizeOf(b));
  const byLevel = [...groupBy(chunks, ({ level }) => level).values()];
  const rowInLevel = new Map(byLevel.flatMap((own) => own.map((chunk, row) => [chunk, row] as const)));
  const sizes = Array.from(groupBy(chunks, sizeOf), ([size, own]) => ({
    size,
    counts: Array.from(groupBy(own, ({ level }) => level).values(), ({ length }) => length),
    rows: upload.indices(
      own.flatMap(({ start, count }) => range(size).map((i) => (i < count ? start + i : parents.length))),
    ),
    isAhead: upload.booleans(
      Uint8Array.from(range(size * size), (i) => +(i % size > i / size)),
      [size, size],
    ),
  }));
  const firstRow = (parent: Chunk["parent"]): number =>
    typeof parent === "number" ? (sampling?.states[parent] ?? 0) : must(rowInLevel.get(parent));
  const continued = new Set(chunks.map(({ parent }) => parent));
  const levels = byLevel.map((own) => {
    const ends = sampling ? own.filter((chunk) => !continued.has(chunk)) : [];
    return {
      groups: Array.from(groupBy(own, sizeOf), ([size, group]) => ({
        size,
        from: upload.indices(group.map(({ parent }) => firstRow(parent))),
      })),
      saved: ends.length > 0 && {
        from: upload.indices(ends.map(firstRow)),
        to: upload.indices(ends.map((chunk) => firstRow(spanOf(chunk)))),
      },
    };
  });
  const order: number[] = [];
  let made = 0;
  for (const chunk of chunks) {
    for (const i of range(chunk.count)) order[chunk.start + i] = made + i;
    made += sizeOf(chunk);
  }
  const back = upload.indices(order);

  return () =>
    (inputs, { pool, first, saveState }) => {
      const padded = mapInputs(inputs, (x) => concat([x, zeros([1, ...x.shape.slice(1)], "float32", engine.device)]));
      const heads = inputs.v.size(1);
      const waiting = new Map(
        sizes.map(({ size, counts, rows, isAhead }) => {
          const own = rows();
          const gathered = mapInputs(padded, (x) =>
            x.indexSelect(own).reshape(-1, size, heads, x.size(3)).permute(0, 2, 1, 3),
          );
          return [size, prepare(gathered, isAhead()).map((x) => ops("split_with_sizes", x, counts, 0))];
        }),
      );
      let states = pool ?? first ?? zeros([1, heads, inputs.k.size(3), inputs.v.size(3)], "float32", engine.device);
      const outputs: Tensor[] = [];
      for (const { groups, saved } of levels) {
        const before = states;
        const level = scope(() => {
          const results = groups.map(({ size, from }) =>
            advance(
              must(waiting.get(size)).map((parts) => must(parts.shift())) as Prepared,
              before.indexSelect(from()),
            ),
          );
          const after = joined(results.map(({ state }) => state));
          if (saved) op("index_copy_", must(pool), 0, saved.to(), after.indexSelect(saved.from()));
          return { outputs: results.map(({ output }) => output), after };
        });
        if (before !== pool && before !== first) before.free();
        states = level.after;
        outputs.push(...level.outputs);
      }
      saveState?.(states);
      return joined(outputs).indexSelect(back());
    };
}

/**
 * Splits the inputs by head. Queries and keys are normalised, and each value head gets a copy of the ones that it
 * shares.
 */
function byHead({ qkv, g, beta }: DeltaInputs, { keyHeads, valueHeads: heads, keyDim, valueDim }: DeltaHeads): ByHead {
  const [both, v] = ops("split_with_sizes", qkv, [2 * keyHeads * keyDim, heads * valueDim], 1) as [Tensor, Tensor];
  const normed = op("rms_norm", both.reshape(-1, 2 * keyHeads, 1, keyDim), [keyDim], null, L2_EPS / keyDim);
  const copies =
    heads === keyHeads
      ? normed
      : op("expand", normed, [-1, -1, heads / keyHeads, -1]).reshape(-1, 2 * heads, 1, keyDim);
  const [q, k] = ops("split_with_sizes", copies, [heads, heads], 1) as [Tensor, Tensor];
  return {
    q: q.div(keyDim),
    k: k.div(Math.sqrt(keyDim)),
    v: v.reshape(-1, heads, 1, valueDim),
    g: g.reshape(-1, heads, 1, 1),
    beta: beta.reshape(-1, heads, 1, 1),
  };
}

export const plainDeltaRule: DeltaPlan = (frame, parents, heads, upload) => {
  const staged = frame.sampling?.decoding ? stepwise(frame, frame.sampling, upload) : chunked(frame, parents, upload);
  return () => {
    const rule = staged();
    return (inputs, carried) =>
      rule(
        scope(() => byHead(inputs, heads)),
        carried,
      );
  };
};
