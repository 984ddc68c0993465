// A short causal convolution over a tree, with a filter for each channel and an optional SiLU. Rows are read where they lie.
#pragma once
#include "pointwise.h"

namespace kernels {
namespace {

// A thread owns this many channels of every gradient, so the tokens that share a row add into it in a fixed order.
constexpr int64_t STRIP_CHANNELS = 512;

template <class T>
T* rowOf(const Convolution& in, T* x, T* before, int64_t token, int64_t tap) {
  const int64_t row = in.windows[token * in.taps + tap];
  return row < in.tokens ? x + row * in.channels : before + (row - in.tokens) * in.channels;
}

Vec filtered(const Convolution& in, int64_t token, int64_t channel) {
  const int64_t left = in.channels - channel;
  Vec total{};
  for (int64_t tap = 0; tap < in.taps; tap++) {
    total += load(rowOf(in, in.x, in.before, token, tap) + channel, left) * load(in.filter + tap * in.channels + channel, left);
  }
  return total;
}

void convolve(const Convolution in, float* out) {
#pragma omp parallel for if (in.tokens * in.channels > THREADED_SIZE)
  for (int64_t token = 0; token < in.tokens; token++) {
    for (int64_t c = 0; c < in.channels; c += LANES) {
      const Vec y = filtered(in, token, c);
      store(out + token * in.channels + c, in.silu ? y * sigmoid(y) : y, in.channels - c);
    }
  }
}

Vec siluSlope(Vec y) {
  const Vec s = sigmoid(y);
  return s * (1.f + y * (1.f - s));
}

void convolveBackward(const Convolution in, const float* dOut, float* dx, float* dBefore, float* dFilter) {
#pragma omp parallel for if (in.tokens * in.channels > THREADED_SIZE)
  for (int64_t first = 0; first < in.channels; first += STRIP_CHANNELS) {
    const int64_t count = least(STRIP_CHANNELS, in.channels - first);
    float slopes[STRIP_CHANNELS];
    for (int64_t token = 0; token < in.tokens; token++) {
      for (int64_t c = 0; c < count; c += LANES) {
        const Vec d = load(dOut + token * in.channels + first + c, count - c);
        store(slopes + c, in.silu ? d * siluSlope(filtered(in, token, first + c)) : d);
      }
      const auto addProduct = [&](const float* factors, float* to) {
        for (int64_t c = 0; c < count; c += LANES) {
          store(to + c, load(to + c, count - c) + load(slopes + c) * load(factors + c, count - c), count - c);
        }
      };
      for (int64_t tap = 0; tap < in.taps; tap++) {
        addProduct(in.filter + tap * in.channels + first, rowOf(in, dx, dBefore, token, tap) + first);
        if (dFilter) addProduct(rowOf(in, in.x, in.before, token, tap) + first, dFilter + tap * in.channels + first);
      }
    }
  }
}

}  // namespace
}  // namespace kernels
