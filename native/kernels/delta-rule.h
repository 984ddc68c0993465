// The gated delta rule, a head at a time, so that its state stays in the cache. Nothing is saved but the inputs.
//
// A chunk of n tokens starts from the state S. Let γ[i] be the decay from there through token i, D[i, j] that from after
// token j through token i (0 for j > i), and δ the last row of D. The tokens then write U, and
//
//     U = β∘(V − γ∘K·S − (K·Kᵀ∘D, below its diagonal)·U),   out = γ∘Q·S + (Q·Kᵀ∘D)·U,   S′ = γ[n − 1]·S + (δ∘K)ᵀ·U.
//
// Keys and queries read alike, so they are stacked as X = [K; Q].
#pragma once
#include <cmath>
#include <cstring>

#include "multiply.h"

namespace kernels {
namespace {

constexpr int64_t PAIR_STRIDE = LONGEST_CHUNK + 16;  // a row of token pairs takes an odd number of cache lines
constexpr int64_t SOLVED_ROWS = 12;                  // substitution goes in blocks of this many rows, with one product each

// A decay below e⁻⁴⁰ counts as 0, since products of two such numbers would be denormal and slow.
Vec decayOf(Vec logs) { return logs < -40 ? Vec{} : exp(logs); }

void setScaled(float* to, const float* x, float factor, int64_t count) {
  for (int64_t i = 0; i < count; i += LANES) store(to + i, load(x + i, count - i) * factor, count - i);
}
void addScaled(float* to, const float* x, float factor, int64_t count) {
  for (int64_t i = 0; i < count; i += LANES) {
    store(to + i, load(to + i, count - i) + load(x + i, count - i) * factor, count - i);
  }
}

// One chunk in one value head.
struct HeadChunk {
  const DeltaRule& in;
  const Chunk& chunk;
  int64_t head;
  int64_t n = chunk.count, dk = in.keyDim, dv = in.valueDim;
  int64_t channels = 2 * in.keyHeads * dk + in.heads * dv, keyHead = head / (in.heads / in.keyHeads);

  float* unused = workspace();
  float *x = take(2 * n * dk), *inverseLengths = take(2 * n);
  float *fromStart = take(n), *decays = take(n * PAIR_STRIDE), *toEnd = decays + (n - 1) * PAIR_STRIDE;  // γ, D, δ
  float *scores = take(2 * n * PAIR_STRIDE), *reading = take(2 * n * dk), *writing = take(n * dk);       // X·Kᵀ∘D, γ∘X, δ∘K
  float *errors = take(n * dv), *written = take(n * dv);                                                 // U = β∘errors

  // Returns scratch memory for every call of `take`, here and in `backward`.
  float* workspace() const {
    static thread_local Scratch scratch;
    return scratch.floats(n * (8 * dk + 5 * dv + 5 * PAIR_STRIDE + 4) + 16 * 16);
  }
  float* take(int64_t count) { return std::exchange(unused, unused + divideUp(count, 16) * 16); }

  // These functions give a token's offset in qkv, in g and beta, and in the output.
  int64_t placeOfRow(int64_t r) const { return (chunk.start + r % n) * channels + ((r < n) * in.keyHeads + keyHead) * dk; }
  int64_t placeOfValue(int64_t i) const { return (chunk.start + i) * channels + 2 * in.keyHeads * dk + head * dv; }
  int64_t placeOfGate(int64_t i) const { return (chunk.start + i) * in.heads + head; }
  int64_t placeOfOutput(int64_t i) const { return placeOfGate(i) * dv; }
  float lengthOfRow(int64_t r) const { return r < n ? 1 : 1 / std::sqrt(float(dk)); }

  void normalise(int64_t rows) {
    for (int64_t r = 0; r < rows; r++) {
      const float* row = in.qkv + placeOfRow(r);
      inverseLengths[r] = 1 / std::sqrt(dot(row, row, dk) + in.eps);
      setScaled(x + r * dk, row, inverseLengths[r] * lengthOfRow(r), dk);
    }
  }

  // Each logarithm is a sum of its own, since a difference of running sums loses digits.
  void findDecays() {
    float logs[LONGEST_CHUNK], total = 0;
    for (float& log : logs) log = -INFINITY;
    for (int64_t i = 0; i < n; i++) {
      const float g = in.g[placeOfGate(i)];
      for (int64_t j = 0; j < i; j++) logs[j] += g;
      logs[i] = 0;
      for (int64_t j = 0; j < n; j += LANES) store(decays + i * PAIR_STRIDE + j, decayOf(load(logs + j)));
      fromStart[i] = decayOf(splat(total += g))[0];
    }
  }

  void applyDecays(float* pairs, int64_t rows) const {
    for (int64_t r = 0; r < rows; r++) {
      float* row = pairs + r * PAIR_STRIDE;
      const float* own = decays + (r < n ? r : r - n) * PAIR_STRIDE;
      for (int64_t j = 0; j < n; j += LANES) store(row + j, load(row + j, n - j) * load(own + j));
      if (r < n) row[r] = 0;  // a key reads the state before its token writes
    }
  }

  // Finds U, and what the first `rows` of X need to read.
  void solve(const float* state, int64_t rows) {
    normalise(rows);
    findDecays();
    multiplyOnThisThread({rows, n, dk, {x, dk, 1}, {x, 1, dk}, scores, PAIR_STRIDE});
    applyDecays(scores, rows);
    for (int64_t r = 0; r < rows; r++) setScaled(reading + r * dk, x + r * dk, fromStart[r < n ? r : r - n], dk);
    for (int64_t i = 0; i < n; i++) {
      setScaled(writing + i * dk, x + i * dk, toEnd[i], dk);
      std::memcpy(errors + i * dv, in.qkv + placeOfValue(i), dv * 4);
    }
    multiplyOnThisThread({n, dv, dk, {reading, dk, 1}, {state, dv, 1}, errors, dv, -1, true});
    for (int64_t first = 0; first < n; first += SOLVED_ROWS) {
      const int64_t end = least(first + SOLVED_ROWS, n);
      const Matrix earlier{scores + first * PAIR_STRIDE, PAIR_STRIDE, 1};
      if (first > 0) multiplyOnThisThread({end - first, dv, first, earlier, {written, dv, 1}, errors + first * dv, dv, -1, true});
      for (int64_t i = first; i < end; i++) {
        for (int64_t j = first; j < i; j++) addScaled(errors + i * dv, written + j * dv, -scores[i * PAIR_STRIDE + j], dv);
        setScaled(written + i * dv, errors + i * dv, in.beta[placeOfGate(i)], dv);
      }
    }
  }

  // `after` may be `before`. With no `out`, only the state is wanted.
  void forward(const float* before, float* after, float* out) {
    if (n == 1 && out) return step(before, after, out + placeOfOutput(0));
    solve(before, out ? 2 * n : n);
    if (out) {
      float* own = out + placeOfOutput(0);
      const Matrix ofQueries{scores + n * PAIR_STRIDE, PAIR_STRIDE, 1};
      multiplyOnThisThread({n, dv, dk, {reading + n * dk, dk, 1}, {before, dv, 1}, own, in.heads * dv});
      multiplyOnThisThread({n, dv, n, ofQueries, {written, dv, 1}, own, in.heads * dv, 1, true});
    }
    setScaled(after, before, fromStart[n - 1], dk * dv);
    multiplyOnThisThread({dk, dv, n, {writing, 1, dk}, {written, dv, 1}, after, dv, 1, true});
  }

  // Decoding waits for memory, so one token goes over the state only twice: to read it, and to write it.
  void step(const float* before, float* after, float* out) {
    normalise(2);
    const float kept = decayOf(splat(in.g[placeOfGate(0)]))[0];
    std::memcpy(errors, in.qkv + placeOfValue(0), dv * 4);
    std::memset(out, 0, dv * 4);
    for (int64_t i = 0; i < dk; i++) {
      addScaled(errors, before + i * dv, -kept * x[i], dv);
      addScaled(out, before + i * dv, kept * x[dk + i], dv);
    }
    setScaled(written, errors, in.beta[placeOfGate(0)], dv);
    addScaled(out, written, dot(x, x + dk, dk), dv);
    for (int64_t i = 0; i < dk; i++) {
      setScaled(after + i * dv, before + i * dv, kept, dv);
      addScaled(after + i * dv, written, x[i], dv);
    }
  }

  // The backward pass of `solve`. From the gradient of what the queries read, in the second half of `dReads`, it
  // finds that of what the keys read, and those of V and β.
  void solveBackward(const float* dAfter, float* dReads, const DeltaGradients& d) {
    float* dWritten = take(n * dv);
    multiplyOnThisThread({n, dv, dk, {writing, dk, 1}, {dAfter, dv, 1}, dWritten, dv});
    for (int64_t end = n; end > 0; end -= SOLVED_ROWS) {
      const int64_t first = most(end - SOLVED_ROWS, 0);
      const Matrix later{scores + end * PAIR_STRIDE + first, 1, PAIR_STRIDE};
      multiplyOnThisThread({end - first, dv, 2 * n - end, later, {dReads + end * dv, dv, 1}, dWritten + first * dv, dv, 1, true});
      for (int64_t i = end - 1; i >= first; i--) {
        float* own = dWritten + i * dv;
        for (int64_t j = i + 1; j < end; j++) addScaled(own, dReads + j * dv, scores[j * PAIR_STRIDE + i], dv);
        d.beta[placeOfGate(i)] = dot(own, errors + i * dv, dv);
        setScaled(d.qkv + placeOfValue(i), own, in.beta[placeOfGate(i)], dv);
        setScaled(dReads + i * dv, own, -in.beta[placeOfGate(i)], dv);
      }
    }
  }

  // Adds to `dBefore`, and to the gradients of the key head.
  void backward(const float* before, const float* dAfter, const float* dOut, float* dBefore, const DeltaGradients& d) {
    solve(before, 2 * n);
    float *dReads = take(2 * n * dv), *dScores = take(2 * n * PAIR_STRIDE), *dx = take(2 * n * dk), *dWriting = take(n * dk);
    for (int64_t i = 0; i < n; i++) std::memcpy(dReads + (n + i) * dv, dOut + placeOfOutput(i), dv * 4);
    solveBackward(dAfter, dReads, d);
    multiplyOnThisThread({2 * n, n, dv, {dReads, dv, 1}, {written, 1, dv}, dScores, PAIR_STRIDE});
    multiplyOnThisThread({2 * n, dk, dv, {dReads, dv, 1}, {before, 1, dv}, dx, dk});
    multiplyOnThisThread({n, dk, dv, {written, dv, 1}, {dAfter, 1, dv}, dWriting, dk});
    addScaled(dBefore, dAfter, fromStart[n - 1], dk * dv);
    multiplyOnThisThread({dk, dv, 2 * n, {reading, 1, dk}, {dReads, dv, 1}, dBefore, dv, 1, true});

    // g[i] scales each term that is written before token i, by S or by a token j, and is read from i on or kept in S′.
    float ofState = fromStart[n - 1] * dot(dAfter, before, dk * dv), *ofTokens = take(n);
    for (int64_t j = 0; j < n; j++) ofTokens[j] = dot(writing + j * dk, dWriting + j * dk, dk);
    for (int64_t i = n - 1; i >= 0; i--) {
      for (int64_t r = i; r < 2 * n; r += n) {
        ofState += dot(reading + r * dk, dx + r * dk, dk);
        for (int64_t j = 0; j < i; j++) ofTokens[j] += scores[r * PAIR_STRIDE + j] * dScores[r * PAIR_STRIDE + j];
        setScaled(dx + r * dk, dx + r * dk, fromStart[i], dk);
      }
      Vec total{};
      for (int64_t j = 0; j < i; j += LANES) total += load(ofTokens + j, i - j);
      d.g[placeOfGate(i)] = ofState + sum(total);
      addScaled(dx + i * dk, dWriting + i * dk, toEnd[i], dk);
    }

    applyDecays(dScores, 2 * n);
    multiplyOnThisThread({2 * n, dk, n, {dScores, PAIR_STRIDE, 1}, {x, dk, 1}, dx, dk, 1, true});
    multiplyOnThisThread({n, dk, 2 * n, {dScores, 1, PAIR_STRIDE}, {x, dk, 1}, dx, dk, 1, true});
    for (int64_t r = 0; r < 2 * n; r++) {  // the normalisation's backward
      float* own = d.qkv + placeOfRow(r);
      addScaled(own, dx + r * dk, inverseLengths[r] * lengthOfRow(r), dk);
      addScaled(own, x + r * dk, -dot(x + r * dk, dx + r * dk, dk) * inverseLengths[r] / lengthOfRow(r), dk);
    }
  }
};

thread_local Scratch treeStates, treeStateGradients;

// Returns one head's first state, followed by its state after each chunk.
const float* statesDownTree(const DeltaRule& in, int64_t head, const float* first, float* out) {
  const int64_t size = in.keyDim * in.valueDim;
  float* states = treeStates.floats((in.chunkCount + 1) * size);
  std::memcpy(states, first + head * size, size * 4);
  for (int64_t c = 0; c < in.chunkCount; c++) {
    HeadChunk{in, in.chunks[c], head}.forward(states + in.chunks[c].state * size, states + (c + 1) * size, out);
  }
  return states;
}

void deltaRule(const DeltaRule& in, const float* first, float* out, float* last) {
  const int64_t size = in.keyDim * in.valueDim;
#pragma omp parallel for schedule(dynamic)
  for (int64_t head = 0; head < in.heads; head++) {
    std::memcpy(last + head * size, statesDownTree(in, head, first, out) + in.chunkCount * size, size * 4);
  }
}

void deltaRuleBackward(const DeltaRule& in, const float* first, const float* dOut, const float* dLast, const DeltaGradients& d) {
  const int64_t size = in.keyDim * in.valueDim, group = in.heads / in.keyHeads;
#pragma omp parallel for schedule(dynamic)
  for (int64_t keyHead = 0; keyHead < in.keyHeads; keyHead++) {
    for (int64_t head = keyHead * group; head < (keyHead + 1) * group; head++) {
      const float* states = statesDownTree(in, head, first, nullptr);
      float* dStates = treeStateGradients.floats((in.chunkCount + 1) * size);
      std::memset(dStates, 0, in.chunkCount * size * 4);
      std::memcpy(dStates + in.chunkCount * size, dLast + head * size, size * 4);
      // Children come after their parent, so all have added into its last state's gradient when its turn comes.
      for (int64_t c = in.chunkCount - 1; c >= 0; c--) {
        const int64_t before = in.chunks[c].state * size;
        HeadChunk{in, in.chunks[c], head}.backward(states + before, dStates + (c + 1) * size, dOut, dStates + before, d);
      }
      std::memcpy(d.first + head * size, dStates, size * 4);
    }
  }
}

void deltaRuleInPlace(const DeltaRule& in, float* pool, float* out) {
#pragma omp parallel for schedule(dynamic)
  for (int64_t head = 0; head < in.heads; head++) {
    for (const Chunk* chunk = in.chunks; chunk < in.chunks + in.chunkCount; chunk++) {
      float* state = pool + (chunk->state * in.heads + head) * in.keyDim * in.valueDim;
      HeadChunk{in, *chunk, head}.forward(state, state, out);
    }
  }
}

}  // namespace
}  // namespace kernels
