/** Draws tokens from the model's output, each from a uniform random number that its branch's key has fixed. */
import type { SamplingSettings } from "../config/schema.js";
import { noGrad, scope } from "../engine/tensor/scope.js";
import { concat, op, ops, type Tensor, zeros } from "../engine/tensor/tensor.js";
import type { Upload } from "../engine/tensor/upload.js";
import type { Decoder } from "../model/decoder.js";
import type { Head } from "../model/nn/head.js";
import { must } from "../util/errors.js";
import { largest, range } from "../util/numbers.js";
import type { Branch, Draw, DrawSettings } from "./branches.js";
import { uniformsFor } from "./siblings.js";

/** Sets the log-weights outside the top-k, and then those outside the top-p, to −∞. */
function truncate(logWeights: Tensor, { topK, topP }: SamplingSettings): Tensor {
  if (topK === 0 && topP === 1) return logWeights;
  const count = Math.min(topK || Infinity, logWeights.size(1));
  let [best, ids] = ops("topk", logWeights, count, -1) as [Tensor, Tensor];
  if (topP < 1) {
    const shares = op("softmax.int", best, -1);
    best = best.maskedFill(op("cumsum", shares, -1).sub(shares).ge(topP), -Infinity);
  }
  return op("scatter.src", op("full_like", logWeights, -Infinity), -1, ids, best);
}

/** A draw first chooses among blocks of this many tokens, and then within one. */
const BLOCK = 128;

/** Finds where each of the `fractions` of the total falls among the weights. Sums are fp64, so the tail keeps its share. */
function search(weights: Tensor, fractions: Tensor): Record<"cumulative" | "points" | "indices", Tensor> {
  const last = weights.size(-1) - 1;
  const cumulative = op("cumsum", weights, -1, "float64");
  // A fraction that had been rounded up to 1 would fall past the last weight above 0.
  const points = fractions.clamp(0, 1 - 2 ** -40).mul(cumulative.narrow(-1, last, 1));
  return { cumulative, points, indices: op("searchsorted.Tensor", cumulative, points, false, true).clamp(0, last) };
}

/** Inverts the cumulative distribution in two levels, since a running sum over a whole vocabulary is slow. */
function invert(logWeights: Tensor, uniforms: Tensor): Tensor {
  const [rows, size, count] = [logWeights.size(0), logWeights.size(1), uniforms.size(1)];
  const [shares, padding] = [op("softmax.int", logWeights, -1), BLOCK * Math.ceil(size / BLOCK) - size];
  const padded = padding > 0 ? concat([shares, zeros([rows, padding], shares.dtype, shares.device)], 1) : shares;
  const blocks = padded.reshape(rows, -1, BLOCK);
  const totals = blocks.sum(-1).to("float64");
  const { cumulative, points, indices: block } = search(totals, uniforms);
  const fractions = points.sub(cumulative.gather(block)).div(totals.gather(block)).add(1);
  const chosen = op("gather", blocks, 1, op("expand", block.reshape(rows, count, 1), [-1, -1, BLOCK]));
  const within = search(chosen, fractions.reshape(rows, count, 1)).indices.reshape(rows, count);
  return op("add.Tensor", within, block, BLOCK).clamp(0, size - 1);
}

/** Draws whose host data has been staged. `compute` never reads the device, so that a graph can record it. */
export interface StagedDraws<Source, Result> {
  /** `hidden` is the head's input, [rows, D] or longer. */
  compute(source: Source, hidden: Tensor, banned: Tensor): Result;
  read(result: Result): Draw[][];
}

/** For a graph, a row's uniforms are padded to a multiple of this, so that its shape seldom changes. */
const UNIFORMS_BUCKET = 16;

/**
 * Stages the drawing of one token for each of a row's `uniforms`. Bans and truncation change what is drawn, never the
 * log-probability that is reported. Temperature 0 takes the likeliest token. `bucket` is the number of rows in a graph.
 */
export function stageDraws(
  uniforms: readonly (readonly number[])[],
  settings: DrawSettings,
  upload: Upload,
  bucket?: number,
): StagedDraws<Head, Tensor> {
  const [height, step] = [bucket ?? uniforms.length, bucket ? UNIFORMS_BUCKET : 1];
  const most = step * Math.ceil(largest(uniforms.map((row) => row.length)) / step);
  const listed = settings.topLogprobs ?? 0;
  const padded = range(height).flatMap((r) => range(most).map((i) => uniforms[r]?.[i] ?? 0));
  const uploaded = upload.float64(padded, [height, most]);

  /** Each row of the result holds the drawn tokens, their log-probabilities, the negated entropy, and any top list. */
  function draw(logProbs: Tensor, points: Tensor, banned: Tensor): Tensor {
    const allowed = banned.count > 0 ? op("index_fill.int_Scalar", logProbs, 1, banned, -Infinity) : logProbs;
    const ids =
      settings.temperature === 0
        ? op("expand", op("argmax", allowed, -1, true), [-1, most])
        : scope(() => invert(truncate(allowed, settings), points));
    const columns = [ids, logProbs.gather(ids), op("mul_.Tensor", logProbs.exp(), logProbs).sum(-1).reshape(-1, 1)];
    if (listed > 0) columns.push(...ops("topk", allowed, listed, -1));
    return concat(
      columns.map((column) => column.to("float64")),
      1,
    );
  }

  return {
    compute: (head, hidden, banned) =>
      noGrad(() => {
        const [rows, points] = [hidden.narrow(0, 0, height), uploaded()];
        return concat(head.eachChunk(rows, (cut) => draw(head.distribution(cut(rows)), cut(points), banned)));
      }),
    read(result) {
      const values = result.numbers();
      return uniforms.map((row, r) => {
        const at = (column: number): number => must(values[r * (2 * most + 1 + 2 * listed) + column]);
        const top = range(listed, 2 * most + 1).map((column) => ({ token: at(column + listed), logprob: at(column) }));
        const shared = { entropy: -at(2 * most), ...(listed > 0 && { top }) };
        return row.map((_, i) => ({ token: at(i), logprob: at(most + i), ...shared }));
      });
    },
  };
}

/** Settings that have the same name draw in the same way. */
export const nameOfSettings = ({ temperature, topK, topP, siblingSampling, topLogprobs }: DrawSettings): string =>
  `${temperature} ${topK} ${topP} ${siblingSampling} ${topLogprobs}`;

/**
 * Stages the draws of a batch, in which `drawing` lists the branches that draw from each row. The branches that have the
 * same sampling settings are drawn together, with one product of the head. With a `bucket`, all must have the same.
 */
export function stageBatchDraws(
  drawing: readonly (readonly Branch[])[],
  settingsOf: (branch: Branch) => DrawSettings,
  upload: Upload,
  bucket?: number,
): StagedDraws<Decoder, Tensor[]> {
  const groups = new Map<string, { settings: DrawSettings; byRow: Map<number, Branch[]> }>();
  for (const [row, branches] of drawing.entries()) {
    for (const branch of branches) {
      const settings = settingsOf(branch);
      const name = nameOfSettings(settings);
      if (!groups.has(name)) groups.set(name, { settings, byRow: new Map() });
      const { byRow } = must(groups.get(name));
      if (!byRow.get(row)?.push(branch)) byRow.set(row, [branch]);
    }
  }
  const staged = Array.from(groups.values(), ({ settings, byRow }) => {
    const rows = Array.from(byRow.values(), (branches) => ({
      branches,
      ...uniformsFor(branches, settings.siblingSampling),
    }));
    const selected = byRow.size < drawing.length ? upload.indices([...byRow.keys()]) : undefined;
    const uniforms = rows.map((row) => row.uniforms);
    return { settings, rows, selected, draws: stageDraws(uniforms, settings, upload, bucket) };
  });
  return {
    compute: (model, hidden, banned) =>
      staged.map(({ settings, selected, draws }) =>
        draws.compute(
          model.head(settings.temperature || 1),
          selected ? hidden.indexSelect(selected()) : hidden,
          banned,
        ),
      ),
    read(results) {
      const found = new Map<Branch, Draw>();
      for (const [g, { rows, draws }] of staged.entries()) {
        const drawn = draws.read(must(results[g]));
        for (const [r, { branches, assign }] of rows.entries()) {
          for (const [i, one] of assign(must(drawn[r])).entries()) found.set(must(branches[i]), one);
        }
      }
      return drawing.map((branches) => branches.map((branch) => must(found.get(branch))));
    },
  };
}
