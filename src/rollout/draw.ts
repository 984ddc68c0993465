/** Draws tokens from the model's output, each from a uniform random number that its branch's key has fixed. */
import type { SamplingSettings } from "../config/schema.js";
import { noGrad } from "../engine/tensor/scope.js";
import { concat, op, ops, type Tensor } from "../engine/tensor/tensor.js";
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

/** Inverts the cumulative distribution. It is summed in fp64, so that the tail keeps its share. */
function invert(logWeights: Tensor, uniforms: Tensor): Tensor {
  const cumulative = op("cumsum", op("softmax.int", logWeights, -1), -1, "float64");
  const total = cumulative.narrow(1, logWeights.size(1) - 1, 1);
  return op("searchsorted.Tensor", cumulative, uniforms.mul(total), false, true).clamp(0, logWeights.size(1) - 1);
}

/**
 * Stages the drawing of one token for each of a row's `uniforms`. The function that it returns takes the head's input,
 * [rows, D] or longer, and reads the device once. Bans and truncation change what is drawn, never the log-probability
 * that is reported. Temperature 0 takes the likeliest token.
 */
export function stageDraws(
  uniforms: readonly (readonly number[])[],
  settings: DrawSettings,
  upload: Upload,
): (head: Head, hidden: Tensor, banned: Tensor) => Draw[][] {
  const most = largest(uniforms.map((row) => row.length));
  const listed = settings.topLogprobs ?? 0;
  const padded = uniforms.flatMap((row) => range(most).map((i) => row[i] ?? 0));
  const uploaded = upload.float64(padded, [uniforms.length, most]);

  /** Each row of the result holds the drawn tokens, their log-probabilities, the negated entropy, and any top list. */
  function draw(logProbs: Tensor, points: Tensor, banned: Tensor): Tensor {
    const allowed = banned.count > 0 ? op("index_fill.int_Scalar", logProbs, 1, banned, -Infinity) : logProbs;
    const ids =
      settings.temperature === 0
        ? op("expand", op("argmax", allowed, -1, true), [-1, most])
        : invert(truncate(allowed, settings), points);
    const columns = [ids, logProbs.gather(ids), logProbs.exp().mul(logProbs).sum(-1).reshape(-1, 1)];
    if (listed > 0) columns.push(...ops("topk", allowed, listed, -1));
    return concat(
      columns.map((column) => column.to("float64")),
      1,
    );
  }

  return (head, hidden, banned) => {
    const values = noGrad(() => {
      const [rows, points] = [hidden.narrow(0, 0, uniforms.length), uploaded()];
      return concat(head.eachChunk(rows, (cut) => draw(head.distribution(cut(rows)), cut(points), banned))).numbers();
    });
    return uniforms.map((row, r) => {
      const at = (column: number): number => must(values[r * (2 * most + 1 + 2 * listed) + column]);
      const top = range(listed, 2 * most + 1).map((column) => ({ token: at(column + listed), logprob: at(column) }));
      const shared = { entropy: -at(2 * most), ...(listed > 0 && { top }) };
      return row.map((_, i) => ({ token: at(i), logprob: at(most + i), ...shared }));
    });
  };
}

/**
 * Stages the draws of a batch, in which `drawing` lists the branches that draw from each row. The branches that have the
 * same sampling settings are drawn together, with one product of the head.
 */
export function stageBatchDraws(
  drawing: readonly (readonly Branch[])[],
  settingsOf: (branch: Branch) => DrawSettings,
  upload: Upload,
): (model: Decoder, hidden: Tensor, banned: Tensor) => Draw[][] {
  const groups = new Map<string, { settings: DrawSettings; byRow: Map<number, Branch[]> }>();
  for (const [row, branches] of drawing.entries()) {
    for (const branch of branches) {
      const settings = settingsOf(branch);
      const { temperature, topK, topP, siblingSampling, topLogprobs } = settings;
      const name = `${temperature} ${topK} ${topP} ${siblingSampling} ${topLogprobs}`;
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
    return { settings, rows, selected, draw: stageDraws(uniforms, settings, upload) };
  });
  return (model, hidden, banned) => {
    const found = new Map<Branch, Draw>();
    for (const { settings, rows, selected, draw } of staged) {
      const draws = draw(
        model.head(settings.temperature || 1),
        selected ? hidden.indexSelect(selected()) : hidden,
        banned,
      );
      for (const [r, { branches, assign }] of rows.entries()) {
        for (const [i, one] of assign(must(draws[r])).entries()) found.set(must(branches[i]), one);
      }
    }
    return drawing.map((branches) => branches.map((branch) => must(found.get(branch))));
  };
}
