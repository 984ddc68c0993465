// Grouped-query attention over ranges of keys. A shared prefix is read where it lies, never copied.
#pragma once
#include <cmath>
#include <cstring>

#include "multiply.h"

namespace kernels {
namespace {

constexpr int64_t BLOCK_ROWS = 96;

// Some queries of one span against one key-value head. A row is one query in one of that head's query heads.
struct Block {
  const Attention& in;
  const Span& span;
  int64_t first, queries, head;
  int64_t group = in.heads / in.kvHeads, rows = queries * group, headDim = in.headDim;
  int64_t before = allKeys() - span.count;
  Bounds seen = seenByAny();
  int64_t keys = seen.end - seen.first;
  int64_t stride = (divideUp(keys, 16) | 1) * 16;  // an odd number of cache lines spreads rows over the sets

  int64_t allKeys() const {
    int64_t total = 0;
    for (int64_t r = 0; r < span.rangeCount; r++) total += in.ranges[span.firstRange + r].count;
    return total;
  }
  Bounds seenBy(int64_t query) const {
    return in.bounds ? in.bounds[span.start + first + query] : Bounds{0, int32_t(before + first + query + 1)};
  }
  Bounds seenByAny() const {
    Bounds all = seenBy(0);
    for (int64_t i = 1; i < queries; i++) {
      all = {int32_t(least(all.first, seenBy(i).first)), int32_t(most(all.end, seenBy(i).end))};
    }
    return all;
  }
  int64_t place(int64_t query) const { return ((span.start + first + query) * in.heads + head * group) * headDim; }

  void gather(const float* from, float* to) const {
    for (int64_t i = 0; i < queries; i++) std::memcpy(to + i * group * headDim, from + place(i), group * headDim * 4);
  }
  void scatter(const float* from, float* to) const {
    for (int64_t i = 0; i < queries; i++) std::memcpy(to + place(i), from + i * group * headDim, group * headDim * 4);
  }

  // Calls visit(column of the scores, offset into k or v, number of keys).
  template <class Visit>
  void eachRange(Visit visit) const {
    const Range* range = in.ranges + span.firstRange;
    for (int64_t at = 0; at < seen.end; at += range->count, range++) {
      const int64_t from = most(at, seen.first), count = least(at + range->count, seen.end) - from;
      if (count > 0) visit(from - seen.first, ((range->start + from - at) * in.kvHeads + head) * headDim, count);
    }
  }

  // scores = alpha · x · kvᵀ
  void score(const float* x, const float* kv, float alpha, float* scores) const {
    eachRange([&](int64_t column, int64_t at, int64_t count) {
      multiplyOnThisThread(
          {rows, count, headDim, {x, headDim, 1}, {kv + at, 1, in.kvHeads * headDim}, scores + column, stride, alpha});
    });
  }
  // out = scores · kv
  void mix(const float* scores, const float* kv, float* out) const {
    eachRange([&](int64_t column, int64_t at, int64_t count) {
      multiplyOnThisThread(
          {rows, headDim, count, {scores + column, stride, 1}, {kv + at, in.kvHeads * headDim, 1}, out, headDim, 1, column > 0});
    });
  }
  // dkv += scoresᵀ · x
  void spread(const float* scores, const float* x, float* dkv) const {
    eachRange([&](int64_t column, int64_t at, int64_t count) {
      multiplyOnThisThread(
          {count, headDim, rows, {scores + column, 1, stride}, {x, headDim, 1}, dkv + at, in.kvHeads * headDim, 1, true});
    });
  }

  void probabilities(const float* q, float* scores) const {
    score(q, in.k, in.scale, scores);
    for (int64_t r = 0; r < rows; r++) {
      float* row = scores + r * stride;
      const Bounds own = seenBy(r / group);
      for (int64_t j = 0; j < own.first - seen.first; j++) row[j] = -INFINITY;
      for (int64_t j = own.end - seen.first; j < stride; j++) row[j] = -INFINITY;
      Vec tops = splat(-INFINITY), totals{};
      for (int64_t j = 0; j < keys; j += LANES) tops = max(tops, load(row + j));
      const float top = largest(tops);
      for (int64_t j = 0; j < keys; j += LANES) {
        const Vec weights = exp(load(row + j) - top);
        store(row + j, weights);
        totals += weights;
      }
      const float inverse = 1 / sum(totals);
      for (int64_t j = 0; j < keys; j += LANES) store(row + j, load(row + j) * inverse);
    }
  }
};

// Assigns one head's blocks to the shares round-robin, and visits the blocks of one share.
template <class Visit>
void eachBlock(const Attention& in, int64_t head, int64_t share, int64_t shares, Visit visit) {
  const int64_t size = divideUp(BLOCK_ROWS, in.heads / in.kvHeads);
  int64_t turn = 0;
  for (const Span* span = in.spans; span < in.spans + in.spanCount; span++) {
    for (int64_t first = 0; first < span->count; first += size) {
      if (turn++ % shares == share) visit(Block{in, *span, first, least(size, span->count - first), head});
    }
  }
}

thread_local Scratch attentionScratch;

void attend(const Attention& in, float* out) {
  constexpr int64_t SHARES = 32;
#pragma omp parallel for schedule(dynamic)
  for (int64_t task = 0; task < in.kvHeads * SHARES; task++) {
    eachBlock(in, task / SHARES, task % SHARES, SHARES, [&](const Block& b) {
      float* scores = attentionScratch.floats(b.rows * (b.stride + b.headDim));
      float* rows = scores + b.rows * b.stride;
      b.gather(in.q, rows);
      b.probabilities(rows, scores);
      b.mix(scores, in.v, rows);
      b.scatter(rows, out);
    });
  }
}

void attendBackward(const Attention& in, const float* dOut, float* dq, float* dk, float* dv, int64_t shares) {
#pragma omp parallel for schedule(dynamic)
  for (int64_t task = 0; task < in.kvHeads * shares; task++) {
    const int64_t copy = task % shares * in.keys * in.kvHeads * in.headDim;
    eachBlock(in, task / shares, task % shares, shares, [&](const Block& b) {
      float* p = attentionScratch.floats(2 * b.rows * (b.stride + b.headDim));
      float* dScores = p + b.rows * b.stride;
      float* q = dScores + b.rows * b.stride;
      float* rows = q + b.rows * b.headDim;
      b.gather(in.q, q);
      b.gather(dOut, rows);
      b.probabilities(q, p);
      b.spread(p, rows, dv + copy);
      b.score(rows, in.v, in.scale, dScores);
      for (int64_t r = 0; r < b.rows; r++) {  // softmax's backward: p ∘ (dp − p·dp)
        const float* weights = p + r * b.stride;
        float* row = dScores + r * b.stride;
        const float mean = dot(weights, row, b.keys);
        for (int64_t j = 0; j < b.keys; j += LANES) store(row + j, load(weights + j) * (load(row + j) - mean));
      }
      b.spread(dScores, q, dk + copy);
      b.mix(dScores, in.k, rows);
      b.scatter(rows, dq);
    });
  }
}

}  // namespace
}  // namespace kernels
