// Turns stored weights into fp32: a run of a quantised matrix into memory, or a few vectors of any row into registers.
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

inline void prefetchScales(const Matrix& matrix, int64_t first, int64_t count) {
  const int shift = __builtin_ctzll(matrix.quantization->blockSize);
  for (int64_t i = first >> shift; i <= (first + count) >> shift; i += 16) __builtin_prefetch(matrix.quantization->scales + i);
}

// Each of these reads the row that begins at value number `first`, STEP values at a time. A value takes BITS bits.
template <class T>
struct DenseRow {
  static constexpr int STEP = LANES, BITS = 8 * sizeof(T);
  const T* values;
  DenseRow(const Matrix& matrix, int64_t first) : values(static_cast<const T*>(matrix.data) + first) {}
  void read(int64_t k, float* out) const { store(out, load(values + k)); }
};

// Gives the even values and then the odd ones, which takes half the instructions that keeping their order does.
struct PairedBf16Row : DenseRow<Bf16> {
  static constexpr int STEP = 2 * LANES;
  using DenseRow::DenseRow;
  void read(int64_t k, float* out) const {
    Ints pairs;
    std::memcpy(&pairs, values + k, sizeof pairs);
    keepInRegister(pairs);
    store(out, (Vec)(pairs << 16));
    store(out + LANES, (Vec)(pairs & ~0xffff));
  }
};

struct EightBitRow : DenseRow<int8_t> {
  float scale;
  EightBitRow(const Matrix& matrix, int64_t first)
      : DenseRow(matrix, first), scale(matrix.quantization->scales[first / matrix.quantization->blockSize]) {}
  void read(int64_t k, float* out) const { store(out, load(values + k) * scale); }
};

// The row must begin a block.
struct FourBitRow {
  static constexpr int STEP = CODE_GROUP, BITS = 4;
  const Levels levels;
  const int shift;
  const uint8_t* codes;
  const float* scales;
  FourBitRow(const Matrix& matrix, int64_t first)
      : levels(matrix.quantization->levels), shift(__builtin_ctzll(matrix.quantization->blockSize)),
        codes(static_cast<const uint8_t*>(matrix.data) + first / 2), scales(matrix.quantization->scales + (first >> shift)) {}
  void read(int64_t k, float* out) const { levels.expand(codes + (k >> 1), scales[k >> shift], out); }
};

}  // namespace
}  // namespace kernels
