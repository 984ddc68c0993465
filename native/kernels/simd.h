// Vectors of the widest kind that the compiler was given. All that differs between instruction sets is in this file.
#pragma once
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace kernels {
namespace {

#if defined(__AVX512F__)
#define INSTRUCTION_SET avx512
constexpr int LANES = 16, REGISTERS = 32;
#elif defined(__AVX2__)
#define INSTRUCTION_SET avx2
constexpr int LANES = 8, REGISTERS = 16;
#else
#define INSTRUCTION_SET neon
constexpr int LANES = 4, REGISTERS = 32;
#endif

using Bf16 = uint16_t;
using Vec = float __attribute__((vector_size(4 * LANES)));
using Ints = int32_t __attribute__((vector_size(4 * LANES)));

inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
inline int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
inline int64_t divideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

inline Vec splat(float x) { return x - Vec{}; }
inline Vec max(Vec a, Vec b) { return a > b ? a : b; }

inline Vec load(const float* p) {
  Vec x;
  std::memcpy(&x, p, sizeof x);
  return x;
}
inline void store(float* p, Vec x) { std::memcpy(p, &x, sizeof x); }

// Loads and stores that are given `left` touch only that many lanes, and the others read as 0.
#if defined(__AVX512F__)
inline Vec load(const Bf16* p) { return (Vec)((Ints)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i*)p)) << 16); }
inline Vec loadFirst(const float* p, int64_t left) { return _mm512_maskz_loadu_ps((1u << left) - 1, p); }
inline void storeFirst(float* p, Vec x, int64_t left) { _mm512_mask_storeu_ps(p, (1u << left) - 1, x); }
#else
inline void storeFirst(float* p, Vec x, int64_t left) {
  for (int64_t i = 0; i < left; i++) p[i] = x[i];
}
#if defined(__AVX2__)
inline Vec load(const Bf16* p) { return (Vec)((Ints)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)p)) << 16); }
inline Vec loadFirst(const float* p, int64_t left) {
  return _mm256_maskload_ps(p, (__m256i)(Ints{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(left)));
}
#else
inline Vec load(const Bf16* p) {
  Bf16 __attribute__((vector_size(2 * LANES))) halves;
  std::memcpy(&halves, p, sizeof halves);
  return (Vec)(__builtin_convertvector(halves, Ints) << 16);
}
inline Vec loadFirst(const float* p, int64_t left) {
  Vec x{};
  for (int64_t i = 0; i < left; i++) x[i] = p[i];
  return x;
}
#endif
#endif

inline Vec load(const float* p, int64_t left) { return left >= LANES ? load(p) : loadFirst(p, left); }
inline void store(float* p, Vec x, int64_t left) { left >= LANES ? store(p, x) : storeFirst(p, x, left); }

// Makes the compiler load a value once, and not again for each product that uses it.
inline void keepInRegister(Vec& x) {
#if defined(__x86_64__)
  asm("" : "+v"(x));
#endif
}

inline float widen(float x) { return x; }
inline float widen(Bf16 x) { return __builtin_bit_cast(float, uint32_t(x) << 16); }

// Cuts a and b into runs of RUN lanes, and interleaves their even runs, or with ODD their odd ones.
template <int RUN, bool ODD, int... LANE>
inline Vec runsOf(Vec a, Vec b, std::integer_sequence<int, LANE...>) {
  return __builtin_shufflevector(a, b, (LANE & RUN ? LANES + LANE - RUN : LANE) + (ODD ? RUN : 0)...);
}
template <int RUN, bool ODD>
inline Vec runsOf(Vec a, Vec b) {
  return runsOf<RUN, ODD>(a, b, std::make_integer_sequence<int, LANES>());
}

template <int RUN = LANES / 2>
[[gnu::always_inline]] inline void transpose(Vec* rows) {
#pragma GCC unroll 16
  for (int i = 0; i < LANES; i++) {
    if (i & RUN) continue;
    const Vec a = rows[i], b = rows[i + RUN];
    rows[i] = runsOf<RUN, false>(a, b);
    rows[i + RUN] = runsOf<RUN, true>(a, b);
  }
  if constexpr (RUN > 1) transpose<RUN / 2>(rows);
}

// Returns a vector whose lane i is the sum of rows[i]. It takes LANES rows, and overwrites them.
template <int RUN = LANES / 2>
[[gnu::always_inline]] inline Vec sums(Vec* rows) {
#pragma GCC unroll 8
  for (int i = 0; i < RUN; i++) rows[i] = runsOf<RUN, false>(rows[i], rows[i + RUN]) + runsOf<RUN, true>(rows[i], rows[i + RUN]);
  if constexpr (RUN > 1) return sums<RUN / 2>(rows);
  return rows[0];
}

template <int RUN = LANES / 2, class Join>
inline float fold(Vec x, Join join) {
  x = join(x, runsOf<RUN, true>(x, x));
  if constexpr (RUN > 1) return fold<RUN / 2>(x, join);
  return x[0];
}
inline float sum(Vec x) { return fold(x, [](Vec a, Vec b) { return a + b; }); }
inline float largest(Vec x) { return fold(x, [](Vec a, Vec b) { return max(a, b); }); }

inline float dot(const float* a, const float* b, int64_t count) {
  Vec total{};
  for (int64_t i = 0; i < count; i += LANES) total += load(a + i, count - i) * load(b + i, count - i);
  return sum(total);
}

// e^x = 2^n · e^r with |r| ≤ ln(2)/2, and e^r by its Taylor series to r^7. Gives 0 below −80, where later
// products would turn denormal and slow, and saturates above 88. NaN stays NaN.
inline Vec exp(Vec x) {
  const Vec capped = x > 88 ? splat(88) : x, clamped = capped < -80 ? splat(-80) : capped;
  constexpr float ROUNDS = 0x1.8p23f;  // adding this rounds to a whole number, which then stands in the low bits
  const Vec shifted = clamped * 1.44269504f + ROUNDS, n = shifted - ROUNDS;
  const Vec r = n * 2.12194440e-4f + (n * -0.693359375f + clamped);
  Vec series = splat(1.f / 5040);
  const float terms[] = {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f};
#pragma GCC unroll 7
  for (const float term : terms) series = series * r + term;
  const Vec power = (Vec)((((Ints)shifted & 511) + 127 & 255) << 23);
  return x < -80 ? Vec{} : series * power;
}

// A thread's working memory: aligned, and reused from call to call.
class Scratch {
  float* data = nullptr;
  int64_t size = 0;

 public:
  ~Scratch() { std::free(data); }
  float* floats(int64_t count) {
    if (count > size) {
      std::free(data);
      size = divideUp(count + count / 2, 16) * 16;
      data = static_cast<float*>(std::aligned_alloc(64, size * sizeof(float)));
      if (!data) { size = 0; throw std::bad_alloc(); }
    }
    return data;
  }
};

}  // namespace
}  // namespace kernels
