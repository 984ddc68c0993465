// Matrix products that read bf16 weights where they lie, so that no fp32 or pre-packed copy is ever held.
// Few rows (decoding) stream the weights once as dot products; many rows widen a cache-sized block at a time.
#include <omp.h>

#include "kernels.h"
#include "simd.h"

namespace kernels {
namespace {

constexpr int64_t TILE_ROWS = 6, PANEL = 16;  // 12 sums in registers
constexpr int64_t BLOCK_FLOATS = 48 * 1024;   // a packed block of b stays in L2
constexpr int64_t BLOCK_DEPTH = 768;          // a strip of a stays in L1
constexpr int64_t FEW_ROWS = 20;
constexpr int64_t THREADED_WORK = 16 * 1024;

// Few rows: out[i, j] is the dot product of row i of a and row j of the stored b.

template <int ROWS, class T>
[[gnu::always_inline]] inline void dotTile(const Product& p, int64_t i0, int64_t j, int64_t columns, const char* ahead) {
  const int64_t aStride = p.a.rowStride, stride = p.b.colStride, depth = p.k;
  const float* a = static_cast<const float*>(p.a.data) + i0 * aStride;
  const T* b0 = static_cast<const T*>(p.b.data) + j * stride;
  const T *b1 = b0 + least(1, columns - 1) * stride, *b2 = b0 + (columns - 1) * stride;
  Vec sums[ROWS][3] = {};
  for (int64_t k = 0; k < depth; k += 8, ahead += 24 * sizeof(T)) {
    __builtin_prefetch(ahead);
    if constexpr (sizeof(T) == 4) __builtin_prefetch(ahead + 64);
    const Vec w0 = load(b0 + k), w1 = load(b1 + k), w2 = load(b2 + k);
#pragma GCC unroll 4
    for (int i = 0; i < ROWS; i++) {
      Vec x = load(a + i * aStride + k);
      asm("" : "+x"(x));  // one load, not one for each product
      sums[i][0] = fma(x, w0, sums[i][0]);
      sums[i][1] = fma(x, w1, sums[i][1]);
      sums[i][2] = fma(x, w2, sums[i][2]);
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < ROWS; i++) {
    const Vec low = _mm256_unpacklo_ps(sums[i][0], sums[i][1]) + _mm256_unpackhi_ps(sums[i][0], sums[i][1]);
    const Vec high = sums[i][2] + _mm256_permute_ps(sums[i][2], 0x4e);
    const Vec both = _mm256_shuffle_ps(low, high, 0x04) + _mm256_shuffle_ps(low, high, 0x5e);
    const __m128 three = (_mm256_castps256_ps128(both) + _mm256_extractf128_ps(both, 1)) * p.alpha;
    float* out = p.out + (i0 + i) * p.outStride + j;
#pragma GCC unroll 3
    for (int c = 0; c < 3; c++) {
      if (c < columns) out[c] = p.add ? out[c] + three[c] : three[c];
    }
  }
}

template <class T>
void dots(const Product p, int64_t from, int64_t to) {
  for (int64_t j = from; j < to; j += 3) {
    const int64_t columns = least(3, to - j);
    const char* ahead = static_cast<const char*>(p.b.data) + (j + 3) * p.b.colStride * sizeof(T) + 2048;
    int64_t i = 0;
    for (; i + 4 <= p.m; i += 4) dotTile<4, T>(p, i, j, columns, ahead);
    if (p.m - i == 3) dotTile<3, T>(p, i, j, columns, ahead);
    if (p.m - i == 2) dotTile<2, T>(p, i, j, columns, ahead);
    if (p.m - i == 1) dotTile<1, T>(p, i, j, columns, ahead);
  }
}

// Many rows: b is packed as panels [depth][16], and a tile adds up outer products.

struct Tile {
  const float* a;
  int64_t aRow, aCol;
  const float* b;
  int64_t bRow, depth;
  float* out;
  int64_t outStride, columns;
  float alpha;
  bool add;
};

template <int ROWS>
void outerTile(const Tile& t) {
  Vec sums[ROWS][2] = {};
  const float *a = t.a, *b = t.b;
  const int64_t aRow = t.aRow, aCol = t.aCol, bRow = t.bRow;
#pragma GCC unroll 6
  for (int i = 0; i < ROWS; i++) __builtin_prefetch(t.out + i * t.outStride);
#pragma GCC unroll 4
  for (int64_t k = t.depth; k > 0; k--, a += aCol, b += bRow) {
    const Vec low = load(b), high = load(b + 8);
#pragma GCC unroll 6
    for (int i = 0; i < ROWS; i++) {
      const Vec x = splat(a[i * aRow]);
      sums[i][0] = fma(x, low, sums[i][0]);
      sums[i][1] = fma(x, high, sums[i][1]);
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < ROWS; i++) {
#pragma GCC unroll 2
    for (int half = 0; half < 2; half++) {
      float* out = t.out + i * t.outStride + 8 * half;
      const int64_t left = t.columns - 8 * half;
      store(out, fma(sums[i][half], splat(t.alpha), t.add ? load(out, left) : Vec{}), left);
    }
  }
}

constexpr void (*OUTER_TILES[])(const Tile&) = {nullptr,      outerTile<1>, outerTile<2>, outerTile<3>,
                                                outerTile<4>, outerTile<5>, outerTile<6>};

template <class T>
inline void transpose8(const T* from, int64_t stride, float* to) {
  Vec pairs[8], quads[8];
#pragma GCC unroll 4
  for (int i = 0; i < 8; i += 2) {
    const Vec even = load(from + i * stride), odd = load(from + (i + 1) * stride);
    pairs[i] = _mm256_unpacklo_ps(even, odd);
    pairs[i + 1] = _mm256_unpackhi_ps(even, odd);
  }
#pragma GCC unroll 8
  for (int i = 0; i < 8; i++) {
    const Vec x = pairs[(i & 4) + (i >> 1 & 1)], y = pairs[(i & 4) + (i >> 1 & 1) + 2];
    quads[i] = i & 1 ? _mm256_shuffle_ps(x, y, 0xee) : _mm256_shuffle_ps(x, y, 0x44);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; i++) {
    store(to + i * PANEL, _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20));
    store(to + (i + 4) * PANEL, _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31));
  }
}

template <class T>
void pack(const Matrix& matrix, int64_t k0, int64_t depth, int64_t j0, int64_t columns, float* panels) {
  const int64_t row = matrix.rowStride, col = matrix.colStride;
  const T* b = static_cast<const T*>(matrix.data) + k0 * row + j0 * col;
  const auto place = [&](int64_t k, int64_t j) { return panels + j / PANEL * depth * PANEL + k * PANEL + j % PANEL; };
  const int64_t wholeColumns = columns / 8 * 8, wholeDepth = col == 1 ? depth : depth / 8 * 8;
  if (col == 1) {
    for (int64_t k = 0; k < depth; k++) {
      for (int64_t j = 0; j < columns; j += 64 / sizeof(T)) __builtin_prefetch(b + (k + 8) * row + j);
      for (int64_t j = 0; j < wholeColumns; j += 8) store(place(k, j), load(b + k * row + j));
    }
  } else {
    for (int64_t j = 0; j < wholeColumns; j += 8) {
      for (int64_t k = 0; k < wholeDepth; k += 8) {
        for (int64_t i = k / 8 % 2; i < 8; i += 2) __builtin_prefetch(b + (j + 8 + i) * col + k);
        transpose8(b + j * col + k, col, place(k, j));
      }
    }
  }
  for (int64_t j = 0; j < divideUp(columns, PANEL) * PANEL; j++) {
    for (int64_t k = j < wholeColumns ? wholeDepth : 0; k < depth; k++) {
      *place(k, j) = j < columns ? widen(b[k * row + j * col]) : 0.f;
    }
  }
}

int64_t blockDepth(const Product& p) { return divideUp(divideUp(p.k, divideUp(p.k, BLOCK_DEPTH)), 8) * 8; }
int64_t blockColumns(const Product& p) { return least(BLOCK_FLOATS / blockDepth(p) / PANEL, 32) * PANEL; }

void block(const Product& p, int64_t rowFrom, int64_t rowTo, int64_t from, int64_t to) {
  static thread_local Scratch scratch;
  float* panels = scratch.floats(BLOCK_FLOATS + (BLOCK_DEPTH + 1) * 8);
  float* strip = panels + BLOCK_FLOATS;
  const int64_t step = blockDepth(p);
  // With one strip of a, each value of b is used once, so packing it would not pay.
  const bool inPlace = rowTo - rowFrom <= TILE_ROWS && !p.b.bf16 && p.b.colStride == 1 && (to - from) % PANEL == 0;
  for (int64_t k = 0; k < p.k; k += step) {
    const int64_t depth = least(step, p.k - k);
    if (!inPlace) (p.b.bf16 ? pack<Bf16> : pack<float>)(p.b, k, depth, from, to - from, panels);
    for (int64_t i = rowFrom; i < rowTo; i += TILE_ROWS) {
      const int64_t rows = least(TILE_ROWS, rowTo - i);
      const float* a = static_cast<const float*>(p.a.data) + i * p.a.rowStride + k * p.a.colStride;
      Tile t{a, p.a.rowStride, 1, nullptr, inPlace ? p.b.rowStride : PANEL, depth, nullptr, p.outStride, 0, p.alpha,
             p.add || k > 0};
      if (p.a.colStride != 1) {
        const __m256i lanes = firstLanes(rows);
        for (int64_t d = 0; d < depth; d++) store(strip + 8 * d, _mm256_maskload_ps(a + d * p.a.colStride, lanes));
        t.a = strip, t.aRow = 1, t.aCol = 8;
      }
      for (int64_t j = from; j < to; j += PANEL) {
        t.b = inPlace ? static_cast<const float*>(p.b.data) + k * p.b.rowStride + j : panels + (j - from) * depth;
        t.out = p.out + i * p.outStride + j;
        t.columns = to - j;
        OUTER_TILES[rows](t);
      }
    }
  }
}

bool suitsDots(const Product& p) {
  return p.m <= FEW_ROWS && p.a.colStride == 1 && p.b.rowStride == 1 && p.k % 8 == 0;
}

void dots(const Product& p, int64_t from, int64_t to) { p.b.bf16 ? dots<Bf16>(p, from, to) : dots<float>(p, from, to); }

}  // namespace

void multiplyOnThisThread(const Product& p) {
  if (suitsDots(p)) return dots(p, 0, p.n);
  const int64_t columns = blockColumns(p);
  for (int64_t j = 0; j < p.n; j += columns) block(p, 0, p.m, j, least(j + columns, p.n));
}

// One thread sums each output, in a fixed order, so the result does not depend on the number of threads.
void multiply(const Product& p) {
  const int64_t threads = omp_get_max_threads();
  if (threads == 1 || p.m * p.n * p.k < THREADED_WORK) return multiplyOnThisThread(p);
  if (suitsDots(p)) {
    const int64_t share = divideUp(p.n, threads);
#pragma omp parallel for schedule(static)
    for (int64_t j = 0; j < p.n; j += share) dots(p, j, least(j + share, p.n));
    return;
  }
  // Cut the columns evenly into a multiple of the threads; cut the rows instead where there are too few columns.
  const int64_t panels = divideUp(p.n, PANEL), strips = divideUp(p.m, TILE_ROWS);
  int64_t across = divideUp(p.n, blockColumns(p)), down = 1;
  if (panels >= 4 * threads && (p.n >= p.m || across % threads == 0)) across = divideUp(across, threads) * threads;
  else down = least(threads, strips);
#pragma omp parallel for schedule(dynamic)
  for (int64_t task = 0; task < across * down; task++) {
    const int64_t column = task / down, row = task % down;
    const auto rowAt = [&](int64_t r) { return least(strips * r / down * TILE_ROWS, p.m); };
    const auto columnAt = [&](int64_t c) { return least(panels * c / across * PANEL, p.n); };
    block(p, rowAt(row), rowAt(row + 1), columnAt(column), columnAt(column + 1));
  }
}

}  // namespace kernels
