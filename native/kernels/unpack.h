// Turns the codes of a quantised matrix into fp32, one run of values at a time.
#pragma once
#include "kernels.h"
#include "simd.h"

namespace kernels {
namespace {

// Writes `count` values, from number `first` of a matrix whose rows are laid end to end. They must lie in one row.
inline void unpack(const Matrix& matrix, int64_t first, int64_t count, float* __restrict out) {
  const Quantization q = *matrix.quantization;
  if (!q.levels) {
    const int8_t* codes = static_cast<const int8_t*>(matrix.data) + first;
    const float scale = q.scales[first / q.blockSize];
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) store(out + i, load(codes + i) * scale);
    for (; i < count; i++) out[i] = codes[i] * scale;
    return;
  }
  const uint8_t* codes = static_cast<const uint8_t*>(matrix.data);
  const Levels levels(q.levels);
  const int shift = __builtin_ctzll(q.blockSize);
  const int64_t end = first + count;
  int64_t at = first;
  // Blocks run on from row to row, so a run may begin or end inside a group of codes.
  const auto partOfGroup = [&] {
    float group[CODE_GROUP];
    const int64_t skipped = at % CODE_GROUP, taken = least(CODE_GROUP - skipped, end - at);
    levels.expand(codes + (at - skipped) / 2, q.scales[at >> shift], group);
    std::memcpy(out + (at - first), group + skipped, taken * sizeof(float));
    at += taken;
  };
  if (at % CODE_GROUP) partOfGroup();
  for (; at + CODE_GROUP <= end; at += CODE_GROUP) levels.expand(codes + (at >> 1), q.scales[at >> shift], out + (at - first));
  if (at < end) partOfGroup();
}

// Returns where the code of value number `index` lies.
inline const char* codeAt(const Matrix& matrix, int64_t index) {
  return static_cast<const char*>(matrix.data) + (matrix.quantization->levels ? index / 2 : index);
}

}  // namespace
}  // namespace kernels
