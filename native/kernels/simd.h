// Vectors of the widest kind that the compiler was given. All that differs between instruction sets is in this file.
#pragma once
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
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
inline Vec load(const int8_t* p) { return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i*)p))); }
inline Vec loadFirst(const float* p, int64_t left) { return _mm512_maskz_loadu_ps((1u << left) - 1, p); }
inline void storeFirst(float* p, Vec x, int64_t left) { _mm512_mask_storeu_ps(p, (1u << left) - 1, x); }
#else
inline void storeFirst(float* p, Vec x, int64_t left) {
  for (int64_t i = 0; i < left; i++) p[i] = x[i];
}
#if defined(__AVX2__)
inline Vec load(const Bf16* p) { return (Vec)((Ints)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)p)) << 16); }
inline Vec load(const int8_t* p) { return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i*)p))); }
inline Vec loadFirst(const float* p, int64_t left) {
  return _mm256_maskload_ps(p, (__m256i)(Ints{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(left)));
}
#else
inline Vec load(const Bf16* p) {
  Bf16 __attribute__((vector_size(2 * LANES))) halves;
  std::memcpy(&halves, p, sizeof halves);
  return (Vec)(__builtin_convertvector(halves, Ints) << 16);
}
inline Vec load(const int8_t* p) {
  uint32_t four;
  std::memcpy(&four, p, sizeof four);
  return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(four)))));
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

// The 16 values that a 4-bit code can stand for, held in registers. `expand` reads CODE_GROUP codes, two to a byte with
// the first in the high half, and writes level · scale for each.
constexpr int CODE_GROUP = 32;
#if defined(__AVX512F__)
struct Levels {
  Vec table;
  explicit Levels(const float* levels) : table(load(levels)) {}

  void expand(const uint8_t* codes, float scale, float* out) const {
    const Ints words = (Ints)_mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i*)codes));
    const Ints word{0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1};
    const Ints shifts{4, 0, 12, 8, 20, 16, 28, 24, 4, 0, 12, 8, 20, 16, 28, 24};
    for (int half = 0; half < 2; half++) {
      // A permutation reads only the low four bits of each index, so the other codes need no masking.
      const Ints indices = (Ints)_mm512_permutexvar_epi32((__m512i)(word + 2 * half), (__m512i)words) >> shifts;
      store(out + half * LANES, _mm512_permutexvar_ps((__m512i)indices, table * scale));
    }
  }
};
#elif defined(__AVX2__)
// AVX2 looks up 16 entries only among bytes, so each of a level's four bytes has a table of its own.
struct Levels {
  __m256i tables[4];
  explicit Levels(const float* levels) {
    const __m256i byByte = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    __m256i fours[4];
    for (int i = 0; i < 4; i++) {
      fours[i] = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i*)levels + i)), byByte);
    }
    const __m256i a = _mm256_unpacklo_epi32(fours[0], fours[1]), b = _mm256_unpacklo_epi32(fours[2], fours[3]);
    const __m256i c = _mm256_unpackhi_epi32(fours[0], fours[1]), d = _mm256_unpackhi_epi32(fours[2], fours[3]);
    tables[0] = _mm256_unpacklo_epi64(a, b), tables[1] = _mm256_unpackhi_epi64(a, b);
    tables[2] = _mm256_unpacklo_epi64(c, d), tables[3] = _mm256_unpackhi_epi64(c, d);
  }

  void expand(const uint8_t* codes, float scale, float* out) const {
    // Interleaving works within each half of a register, so this order of bytes makes the values come out in theirs.
    const __m256i order = _mm256_setr_epi8(0, -1, 1, -1, 4, -1, 5, -1, 8, -1, 9, -1, 12, -1, 13, -1,
                                           2, -1, 3, -1, 6, -1, 7, -1, 10, -1, 11, -1, 14, -1, 15, -1);
    const __m256i pairs = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i*)codes)), order);
    const __m256i indices = (_mm256_srli_epi16(pairs, 4) | _mm256_slli_epi16(pairs, 8)) & _mm256_set1_epi8(15);
    __m256i bytes[4];
    for (int i = 0; i < 4; i++) bytes[i] = _mm256_shuffle_epi8(tables[i], indices);
    const __m256i lows[] = {_mm256_unpacklo_epi8(bytes[0], bytes[1]), _mm256_unpackhi_epi8(bytes[0], bytes[1])};
    const __m256i highs[] = {_mm256_unpacklo_epi8(bytes[2], bytes[3]), _mm256_unpackhi_epi8(bytes[2], bytes[3])};
    for (int half = 0; half < 2; half++) {
      store(out + 2 * half * LANES, (Vec)_mm256_unpacklo_epi16(lows[half], highs[half]) * scale);
      store(out + (2 * half + 1) * LANES, (Vec)_mm256_unpackhi_epi16(lows[half], highs[half]) * scale);
    }
  }
};
#else
// The load parts the levels into four tables, one for each of a level's bytes.
struct Levels {
  uint8x16x4_t tables;
  explicit Levels(const float* levels) : tables(vld4q_u8(reinterpret_cast<const uint8_t*>(levels))) {}

  void expand(const uint8_t* codes, float scale, float* out) const {
    const uint8x16_t pairs = vld1q_u8(codes);
    const uint8x16x2_t indices = vzipq_u8(vshrq_n_u8(pairs, 4), vandq_u8(pairs, vdupq_n_u8(15)));
    for (int half = 0; half < 2; half++) {
      uint8x16_t bytes[4];
      for (int i = 0; i < 4; i++) bytes[i] = vqtbl1q_u8(tables.val[i], indices.val[half]);
      const uint8x16x2_t lows = vzipq_u8(bytes[0], bytes[1]), highs = vzipq_u8(bytes[2], bytes[3]);
      for (int i = 0; i < 2; i++) {
        const uint16x8x2_t values = vzipq_u16(vreinterpretq_u16_u8(lows.val[i]), vreinterpretq_u16_u8(highs.val[i]));
        for (int v = 0; v < 2; v++) store(out + (4 * half + 2 * i + v) * LANES, (Vec)values.val[v] * scale);
      }
    }
  }
};
#endif

// Makes the compiler load a value once, and not again for each product that uses it.
template <class Vector>
inline void keepInRegister(Vector& x) {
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

// Returns the even lanes of a and then of b, or with ODD the odd ones.
template <bool ODD, int... LANE>
inline Vec everyOther(Vec a, Vec b, std::integer_sequence<int, LANE...>) {
  return __builtin_shufflevector(a, b, 2 * LANE + ODD...);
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
