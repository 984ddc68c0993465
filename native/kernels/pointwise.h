// Norm, gate, rotation and the head's log-softmax, each in one pass and with nothing saved but its inputs.
#pragma once
#include <cmath>

#include "kernels.h"
#include "simd.h"

namespace kernels {
namespace {

constexpr int64_t THREADED_SIZE = 16 * 1024;

float inverseRms(const float* x, int64_t size, float eps) { return 1 / std::sqrt(dot(x, x, size) / size + eps); }
Vec sigmoid(Vec x) { return 1.f / (1.f + exp(-x)); }

void rmsNorm(const float* x, const float* weight, float eps, int64_t rows, int64_t size, float* out) {
#pragma omp parallel for if (rows * size > THREADED_SIZE)
  for (int64_t at = 0; at < rows * size; at += size) {
    const float scale = inverseRms(x + at, size, eps);
    for (int64_t i = 0; i < size; i++) out[at + i] = x[at + i] * scale * weight[i];
  }
}

void rmsNormBackward(const float* x, const float* weight, float eps, const float* dOut, int64_t rows, int64_t size,
                     float* dx) {
#pragma omp parallel for if (rows * size > THREADED_SIZE)
  for (int64_t at = 0; at < rows * size; at += size) {
    const float scale = inverseRms(x + at, size, eps);
    for (int64_t i = 0; i < size; i++) dx[at + i] = dOut[at + i] * weight[i];
    const float along = dot(dx + at, x + at, size) * scale * scale / size;
    for (int64_t i = 0; i < size; i++) dx[at + i] = (dx[at + i] - x[at + i] * along) * scale;
  }
}

// Both activations are x · sigmoid(inner(x)). For GELU's tanh form that is because 1 + tanh(y) = 2 · sigmoid(2y).
struct Silu {
  static Vec inner(Vec x) { return x; }
  static Vec timesSlope(Vec x) { return x; }  // x · inner′(x)
};
struct Gelu {
  static constexpr float LINEAR = 1.59576912f, CUBIC = 0.044715f * LINEAR;  // LINEAR is √(8/π)
  // The polynomial is clamped because it passes −88 at x = −10, where the sigmoid would be denormal and slow.
  static Vec inner(Vec x) { return max(splat(-50), x * (LINEAR + CUBIC * x * x)); }
  static Vec timesSlope(Vec x) { return x * (LINEAR + 3 * CUBIC * x * x); }
};

template <class Activation>
void gated(const float* gate, const float* up, int64_t count, float* out) {
#pragma omp parallel for if (count > THREADED_SIZE)
  for (int64_t i = 0; i < count; i += LANES) {
    const Vec g = load(gate + i, count - i);
    store(out + i, g * sigmoid(Activation::inner(g)) * load(up + i, count - i), count - i);
  }
}

template <class Activation>
void gatedBackward(const float* gate, const float* up, const float* dOut, int64_t count, float* dGate, float* dUp) {
#pragma omp parallel for if (count > THREADED_SIZE)
  for (int64_t i = 0; i < count; i += LANES) {
    const int64_t left = count - i;
    const Vec g = load(gate + i, left), s = sigmoid(Activation::inner(g)), d = load(dOut + i, left) * s;
    store(dUp + i, d * g, left);
    store(dGate + i, d * load(up + i, left) * (1.f + Activation::timesSlope(g) * (1.f - s)), left);
  }
}

void rotate(const float* x, const float* cos, const float* sin, float direction, int64_t rows, int64_t heads,
            int64_t headDim, float* out) {
  const int64_t half = headDim / 2;
#pragma omp parallel for if (rows * heads * headDim > THREADED_SIZE)
  for (int64_t vector = 0; vector < rows * heads; vector++) {
    const int64_t at = vector * headDim, angles = vector / heads * half;
    for (int64_t i = 0; i < half; i += LANES) {
      const int64_t left = half - i;
      const Vec c = load(cos + angles + i, left), s = load(sin + angles + i, left) * direction;
      const Vec a = load(x + at + i, left), b = load(x + at + half + i, left);
      store(out + at + i, a * c - b * s, left);
      store(out + at + half + i, b * c + a * s, left);
    }
  }
}

// cap · tanh(x / cap), in place
void softCap(float* x, float cap, int64_t count) {
  for (int64_t i = 0; i < count; i += LANES) {
    store(x + i, (2.f * sigmoid(load(x + i, count - i) * (2 / cap)) - 1.f) * cap, count - i);
  }
}

void chosenLogProbs(float* logits, const int64_t* tokens, float scale, float cap, bool derive, int64_t rows, int64_t size,
                    float* out) {
  const int64_t whole = size / LANES * LANES;
  // The cap's derivative is 1 − tanh², which follows from the capped logit.
  const auto timesSlope = [cap](auto x, auto capped) { return cap ? x * (1.f - capped * capped * (1 / (cap * cap))) : x; };
#pragma omp parallel for if (rows * size > THREADED_SIZE)
  for (int64_t r = 0; r < rows; r++) {
    float* row = logits + r * size;
    if (cap) softCap(row, cap, size);
    Vec tops = splat(row[0]), last = splat(-INFINITY);
    for (int64_t i = whole; i < size; i++) last[i - whole] = row[i];
    for (int64_t i = 0; i < whole; i += LANES) tops = max(tops, load(row + i));
    const float top = largest(max(tops, last)), chosen = row[tokens[r]];
    // The terms are summed in runs, so that a large vocabulary's small terms are not rounded away.
    last = exp((last - top) * scale);
    double total = sum(last);
    for (int64_t run = 0; run < whole; run += 64 * LANES) {
      Vec totals{};
      for (int64_t i = run; i < least(whole, run + 64 * LANES); i += LANES) {
        const Vec logit = load(row + i), weights = exp((logit - top) * scale);
        totals += weights;
        if (derive) store(row + i, timesSlope(weights, logit));
      }
      total += sum(totals);
    }
    out[r] = (chosen - top) * scale - std::log(total);
    if (!derive) continue;
    const float factor = -scale / total;
    for (int64_t i = 0; i < whole; i += LANES) store(row + i, load(row + i) * factor);
    storeFirst(row + whole, timesSlope(last, load(row + whole, size - whole)) * factor, size - whole);
    row[tokens[r]] += timesSlope(scale, chosen);
  }
}

}  // namespace
}  // namespace kernels
