// Matrix products that read bf16 or quantised weights where they lie, so that no fp32 or pre-packed copy is ever held.
// Few rows (decoding) stream the weights once as dot products; many rows widen a cache-sized block at a time.
#pragma once
#include <omp.h>

#include "kernels.h"
#include "simd.h"
#include "unpack.h"

namespace kernels {
namespace {

// A tile's sums take three quarters of the registers.
constexpr int TILE_ROWS = 6, TILE_VECTORS = REGISTERS / 8, DOT_ROWS = 4, DOT_COLUMNS = REGISTERS == 16 ? 3 : 4;
constexpr int64_t PANEL = TILE_VECTORS * LANES;
constexpr int64_t BLOCK_FLOATS = LANES == 16 ? 128 * 1024 : 48 * 1024;  // a packed block of b stays in L2
constexpr int64_t BLOCK_DEPTH = 768;                                     // a strip of a stays in L1
constexpr int64_t FEW_ROWS = LANES == 16 ? 36 : 20;
constexpr int64_t THREADED_WORK = 16 * 1024;
// Decoding prefetches weights this far beyond the next tile's, and keys and values this many tokens ahead.
constexpr int64_t PREFETCH_BYTES = 2048, KEYS_AHEAD = 12;

// Few rows: out[i, j] is the dot product of row i of a and row j of the stored b.

// FETCHED is the most bits that a prefetched weight takes.
template <int ROWS, class Row, int FETCHED>
[[gnu::always_inline]] inline void dotTile(const Product& p, int64_t i0, int64_t j, int64_t columns, const char* ahead,
                                           int64_t pace) {
  const int64_t aStride = p.a.rowStride, depth = p.k;
  const float* a = static_cast<const float*>(p.a.data) + i0 * aStride;
  const auto row = [&](int c) { return Row(p.b, (j + least(c, columns - 1)) * p.b.colStride); };
  const Row b[] = {row(0), row(1), row(2), row(3)};
  constexpr int GROUPS = (ROWS * DOT_COLUMNS + LANES - 1) / LANES;
  Vec totals[GROUPS * LANES] = {};
  for (int64_t k = 0; k < depth; k += Row::STEP, ahead += pace) {
#pragma GCC unroll 4
    for (int line = 0; line < DOT_COLUMNS * Row::STEP * FETCHED / 8; line += 64) __builtin_prefetch(ahead + line);
    float w[DOT_COLUMNS][Row::STEP];
#pragma GCC unroll 4
    for (int c = 0; c < DOT_COLUMNS; c++) b[c].read(k, w[c]);
#pragma GCC unroll 8
    for (int lane = 0; lane < Row::STEP; lane += LANES) {
#pragma GCC unroll 4
      for (int i = 0; i < ROWS; i++) {
        Vec x = load(a + i * aStride + k + lane);
        keepInRegister(x);
#pragma GCC unroll 4
        for (int c = 0; c < DOT_COLUMNS; c++) totals[i * DOT_COLUMNS + c] += x * load(w[c] + lane);
      }
    }
  }
  float results[GROUPS * LANES];
#pragma GCC unroll 4
  for (int g = 0; g < GROUPS; g++) store(results + g * LANES, sums(totals + g * LANES) * p.alpha);
#pragma GCC unroll 4
  for (int i = 0; i < ROWS; i++) {
    float* __restrict out = p.out + (i0 + i) * p.outStride + j;
    const float* own = results + i * DOT_COLUMNS;
    if (columns == DOT_COLUMNS && p.add) for (int c = 0; c < DOT_COLUMNS; c++) out[c] += own[c];
    else if (columns == DOT_COLUMNS) for (int c = 0; c < DOT_COLUMNS; c++) out[c] = own[c];
    else for (int c = 0; c < columns; c++) out[c] = p.add ? out[c] + own[c] : own[c];
  }
}

template <class Row, int FETCHED = Row::BITS>
[[gnu::always_inline]] inline void dotTiles(const Product& p, int64_t j, int64_t columns, const char* ahead, int64_t pace) {
  int64_t i = 0;
  for (; i + 4 <= p.m; i += 4, ahead += p.k / Row::STEP * pace) dotTile<4, Row, FETCHED>(p, i, j, columns, ahead, pace);
  if (p.m - i == 3) dotTile<3, Row, FETCHED>(p, i, j, columns, ahead, pace);
  if (p.m - i == 2) dotTile<2, Row, FETCHED>(p, i, j, columns, ahead, pace);
  if (p.m - i == 1) dotTile<1, Row, FETCHED>(p, i, j, columns, ahead, pace);
}

template <class Row>
void dots(const Product p, int64_t from, int64_t to) {
  // Each tile of these columns prefetches a share of the next columns' weights, so that memory never waits for arithmetic.
  const int64_t pace = p.b.colStride > p.k ? 0 : divideUp(DOT_COLUMNS * Row::STEP * Row::BITS / 8, divideUp(p.m, DOT_ROWS));
  for (int64_t j = from; j < to; j += DOT_COLUMNS) {
    const int64_t columns = least(DOT_COLUMNS, to - j), next = (j + DOT_COLUMNS) * p.b.colStride;
    // The keys of one head lie among those of the others, and a tile prefetches only memory that is all of a piece.
    for (int c = 0; p.b.colStride > p.k && c < DOT_COLUMNS; c++) {
      const char* row = static_cast<const char*>(p.b.data) + (j + c + KEYS_AHEAD) * p.b.colStride * Row::BITS / 8;
      for (int64_t line = 0; line < p.k * Row::BITS / 8; line += 64) __builtin_prefetch(row + line);
    }
    if (Row::BITS == 4) prefetchScales(p.b, next, DOT_COLUMNS * p.k);
    dotTiles<Row>(p, j, columns, static_cast<const char*>(p.b.data) + next * Row::BITS / 8 + PREFETCH_BYTES, pace);
  }
}

// Copies a into the order in which `PairedBf16Row` gives the weights.
void pairedDots(Product p, int64_t from, int64_t to) {
  static thread_local Scratch scratch;
  const int64_t stride = p.k + 16;  // rows a power of 2 apart would share their sets in the cache
  float* copy = scratch.floats(p.m * stride);
  for (int64_t i = 0; i < p.m; i++) {
    const float* row = static_cast<const float*>(p.a.data) + i * p.a.rowStride;
    for (int64_t k = 0; k < p.k; k += 2 * LANES) {
      const Vec first = load(row + k), second = load(row + k + LANES);
      store(copy + i * stride + k, everyOther<false>(first, second, std::make_integer_sequence<int, LANES>()));
      store(copy + i * stride + k + LANES, everyOther<true>(first, second, std::make_integer_sequence<int, LANES>()));
    }
  }
  p.a = {copy, stride, 1};
  dots<PairedBf16Row>(p, from, to);
}

// Unpacks the few rows of the stored b that a tile reads, once for all rows of a, and prefetches the next ones' codes.
void unpackedDots(const Product& p, int64_t from, int64_t to) {
  static thread_local Scratch scratch;
  const int64_t stride = p.k + 16;  // rows a power of 2 apart would share their sets in the cache
  float* rows = scratch.floats(DOT_COLUMNS * stride);
  Product dense = p;
  dense.b = {rows, 1, stride};
  const int64_t pace = divideUp(codeAt(p.b, DOT_COLUMNS * LANES) - codeAt(p.b, 0), divideUp(p.m, DOT_ROWS));
  for (int64_t j = from; j < to; j += DOT_COLUMNS) {
    const int64_t columns = least(DOT_COLUMNS, to - j);
    for (int64_t c = 0; c < columns; c++) unpack(p.b, (j + c) * p.b.colStride, p.k, rows + c * stride);
    dense.out = p.out + j;
    dotTiles<DenseRow<float>, 8>(dense, 0, columns, codeAt(p.b, (j + DOT_COLUMNS) * p.b.colStride) + PREFETCH_BYTES, pace);
  }
}

// Many rows: b is packed as panels [depth][PANEL], and a tile adds up outer products.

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

template <int ROWS, int VECTORS>
void outerTile(const Tile& t) {
  Vec totals[ROWS][VECTORS] = {};
  const float *a = t.a, *b = t.b;
  const int64_t aRow = t.aRow, aCol = t.aCol, bRow = t.bRow;
#pragma GCC unroll 6
  for (int i = 0; i < ROWS; i++) {
    for (int line = 0; line < VECTORS * LANES; line += 16) __builtin_prefetch(t.out + i * t.outStride + line, 1);
  }
#pragma GCC unroll 2
  for (int64_t k = t.depth; k > 0; k--, a += aCol, b += bRow) {
    Vec w[VECTORS];
#pragma GCC unroll 4
    for (int v = 0; v < VECTORS; v++) {
      w[v] = load(b + v * LANES);
      if (ROWS < TILE_ROWS && v * LANES % 16 == 0) __builtin_prefetch(b + KEYS_AHEAD * bRow + v * LANES);
    }
#pragma GCC unroll 6
    for (int i = 0; i < ROWS; i++) {
      const Vec x = splat(a[i * aRow]);
#pragma GCC unroll 4
      for (int v = 0; v < VECTORS; v++) totals[i][v] += x * w[v];
    }
  }
  const Tile own = t;
#pragma GCC unroll 6
  for (int i = 0; i < ROWS; i++) {
#pragma GCC unroll 4
    for (int v = 0; v < VECTORS; v++) {
      float* out = own.out + i * own.outStride + v * LANES;
      const int64_t left = v + 1 < VECTORS ? LANES : own.columns - v * LANES;
      store(out, totals[i][v] * own.alpha + (own.add ? load(out, left) : Vec{}), left);
    }
  }
}

template <int... SIZE>
inline void outerTile(int64_t rows, const Tile& t, std::integer_sequence<int, SIZE...>) {
  static constexpr void (*TILES[])(const Tile&) = {outerTile<SIZE / TILE_VECTORS + 1, SIZE % TILE_VECTORS + 1>...};
  TILES[(rows - 1) * TILE_VECTORS + divideUp(least(t.columns, PANEL), LANES) - 1](t);
}

template <class T>
void pack(const Matrix& matrix, int64_t k0, int64_t depth, int64_t j0, int64_t columns, float* panels) {
  const int64_t row = matrix.rowStride, col = matrix.colStride;
  const T* b = static_cast<const T*>(matrix.data) + k0 * row + j0 * col;
  const auto place = [&](int64_t k, int64_t j) { return panels + j / PANEL * depth * PANEL + k * PANEL + j % PANEL; };
  const int64_t wholeColumns = columns / LANES * LANES, wholeDepth = col == 1 ? depth : depth / LANES * LANES;
  if (col == 1) {
    for (int64_t k = 0; k < depth; k++) {
      for (int64_t j = 0; j < columns; j += 64 / sizeof(T)) __builtin_prefetch(b + (k + 8) * row + j);
      for (int64_t j = 0; j < wholeColumns; j += LANES) store(place(k, j), load(b + k * row + j));
    }
  } else {
    for (int64_t j = 0; j < wholeColumns; j += LANES) {
      for (int64_t k = 0; k < wholeDepth; k += LANES) {
        Vec square[LANES];
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) {
          if (k * sizeof(T) % 64 == 0) __builtin_prefetch(b + (j + LANES + i) * col + k);
          square[i] = load(b + (j + i) * col + k);
        }
        transpose(square);
        float* to = place(k, j);
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) store(to + i * PANEL, square[i]);
      }
    }
  }
  for (int64_t j = wholeDepth < depth ? 0 : wholeColumns; j < divideUp(columns, LANES) * LANES; j++) {
    for (int64_t k = j < wholeColumns ? wholeDepth : 0; k < depth; k++) {
      *place(k, j) = j < columns ? widen(b[k * row + j * col]) : 0.f;
    }
  }
}

// Packs a quantised b, through a dense copy of one panel at a time.
void packQuantized(const Matrix& b, int64_t k0, int64_t depth, int64_t j0, int64_t columns, float* panels) {
  static thread_local Scratch scratch;
  constexpr int64_t WIDTH = 64;  // a multiple of PANEL and of CODE_GROUP
  float* dense = scratch.floats(WIDTH * (BLOCK_DEPTH + 16));
  const bool runsAcross = b.colStride == 1;
  for (int64_t j = 0; j < columns; j += WIDTH) {
    const int64_t width = least(WIDTH, columns - j), first = k0 * b.rowStride + (j0 + j) * b.colStride;
    const int64_t runs = runsAcross ? depth : width, length = runsAcross ? width : depth;
    const int64_t step = runsAcross ? b.rowStride : b.colStride, stride = runsAcross ? WIDTH : BLOCK_DEPTH + 16;
    for (int64_t run = 0; run < runs; run++) {
      const char *next = codeAt(b, first + (run + 8) * step), *last = codeAt(b, first + (run + 8) * step + length);
      for (; next < last; next += 64) __builtin_prefetch(next);
      __builtin_prefetch(b.quantization->scales + (first + (run + 8) * step) / b.quantization->blockSize);
      unpack(b, first + run * step, length, dense + run * stride);
    }
    pack<float>(runsAcross ? Matrix{dense, stride, 1} : Matrix{dense, 1, stride}, 0, depth, 0, width, panels + j * depth);
  }
}

int64_t blockDepth(const Product& p) { return divideUp(divideUp(p.k, divideUp(p.k, BLOCK_DEPTH)), 16) * 16; }
int64_t blockColumns(const Product& p) { return least(BLOCK_FLOATS / blockDepth(p) / PANEL, 512 / PANEL) * PANEL; }

void block(const Product& p, int64_t rowFrom, int64_t rowTo, int64_t from, int64_t to) {
  static thread_local Scratch scratch;
  float* panels = scratch.floats(BLOCK_FLOATS + (BLOCK_DEPTH + 2) * 8);
  float* strip = panels + BLOCK_FLOATS;
  const int64_t step = blockDepth(p);
  // With one strip of a, each value of b is used once, so packing it would not pay.
  const bool isFloat = !p.b.bf16 && !p.b.quantization;
  const bool inPlace = rowTo - rowFrom <= TILE_ROWS && isFloat && p.b.colStride == 1 && (to - from) % LANES == 0;
  for (int64_t k = 0; k < p.k; k += step) {
    const int64_t depth = least(step, p.k - k);
    if (!inPlace) (isFloat ? pack<float> : p.b.bf16 ? pack<Bf16> : packQuantized)(p.b, k, depth, from, to - from, panels);
    for (int64_t i = rowFrom; i < rowTo; i += TILE_ROWS) {
      const int64_t rows = least(TILE_ROWS, rowTo - i);
      const float* a = static_cast<const float*>(p.a.data) + i * p.a.rowStride + k * p.a.colStride;
      Tile t{a, p.a.rowStride, 1, nullptr, inPlace ? p.b.rowStride : PANEL, depth, nullptr, p.outStride, 0, p.alpha,
             p.add || k > 0};
      if (p.a.colStride != 1) {
        for (int64_t d = 0; d < depth; d++) {
          __builtin_prefetch(a + d * p.a.colStride + 32, 0, 2);
          for (int64_t r = 0; r < rows; r += LANES) store(strip + 8 * d + r, load(a + d * p.a.colStride + r, rows - r));
        }
        t.a = strip, t.aRow = 1, t.aCol = 8;
      }
      for (int64_t j = from; j < to; j += PANEL) {
        t.b = inPlace ? static_cast<const float*>(p.b.data) + k * p.b.rowStride + j : panels + (j - from) * depth;
        t.out = p.out + i * p.outStride + j;
        t.columns = to - j;
        outerTile(rows, t, std::make_integer_sequence<int, TILE_ROWS * TILE_VECTORS>());
      }
    }
  }
}

bool suitsDots(const Product& p) {
  return p.m <= FEW_ROWS && p.a.colStride == 1 && p.b.rowStride == 1 && p.k % LANES == 0;
}

void dots(const Product& p, int64_t from, int64_t to) {
  const Quantization* q = p.b.quantization;
  if (p.b.bf16 && p.k % PairedBf16Row::STEP == 0) return pairedDots(p, from, to);
  if (!q) return p.b.bf16 ? dots<DenseRow<Bf16>>(p, from, to) : dots<DenseRow<float>>(p, from, to);
  if (!q->levels) return dots<EightBitRow>(p, from, to);
  // Only AVX-512 looks levels up so quickly that each tile can do it again.
  const bool inRegisters = p.k % q->blockSize == 0 && (LANES == 16 || p.m <= DOT_ROWS);
  inRegisters ? dots<FourBitRow>(p, from, to) : unpackedDots(p, from, to);
}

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
    const int64_t share = divideUp(divideUp(p.n, threads), 16) * 16;  // whole cache lines of the output
#pragma omp parallel for schedule(static)
    for (int64_t j = 0; j < p.n; j += share) dots(p, j, least(j + share, p.n));
    return;
  }
  // Cut the columns evenly into a multiple of the threads; cut the rows instead where there are too few columns.
  const int64_t unit = most(16, PANEL / 2), units = divideUp(p.n, unit), strips = divideUp(p.m, TILE_ROWS);
  int64_t across = divideUp(p.n, blockColumns(p)), down = 1;
  if (p.n >= 64 * threads && (p.n >= p.m || across % threads == 0)) across = divideUp(across, threads) * threads;
  else down = least(threads, strips);
#pragma omp parallel for schedule(dynamic)
  for (int64_t task = 0; task < across * down; task++) {
    const int64_t column = task / down, row = task % down;
    const auto rowAt = [&](int64_t r) { return least(strips * r / down * TILE_ROWS, p.m); };
    const auto columnAt = [&](int64_t c) { return least(units * c / across * unit, p.n); };
    block(p, rowAt(row), rowAt(row + 1), columnAt(column), columnAt(column + 1));
  }
}

}  // namespace
}  // namespace kernels
