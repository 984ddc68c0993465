// Eight-lane helpers shared by the kernels.
#pragma once
#include <immintrin.h>

#include <cstdint>
#include <cstdlib>
#include <new>

namespace kernels {
namespace {

using Vec = __m256;
using Bf16 = uint16_t;

inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
inline int64_t divideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

inline Vec splat(float x) { return _mm256_set1_ps(x); }
inline Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }

inline __m256i firstLanes(int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(least(count, 8)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

inline Vec load(const float* p) { return _mm256_loadu_ps(p); }
inline Vec load(const Bf16* p) {
  return (Vec)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)p)), 16);
}
inline void store(float* p, Vec x) { _mm256_storeu_ps(p, x); }

// These touch only the first `left` lanes; the others read as 0.
inline Vec load(const float* p, int64_t left) { return left >= 8 ? load(p) : _mm256_maskload_ps(p, firstLanes(left)); }
inline void store(float* p, Vec x, int64_t left) {
  if (left >= 8) store(p, x);
  else for (int64_t i = 0; i < left; i++) p[i] = x[i];
}

inline float widen(float x) { return x; }
inline float widen(Bf16 x) { return __builtin_bit_cast(float, uint32_t(x) << 16); }

inline float sum(Vec x) {
  const __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
  return (half[0] + half[2]) + (half[1] + half[3]);
}

inline float dot(const float* a, const float* b, int64_t count) {
  Vec total{};
  for (int64_t i = 0; i < count; i += 8) total = fma(load(a + i, count - i), load(b + i, count - i), total);
  return sum(total);
}

// e^x = 2^n · e^r with |r| ≤ ln(2)/2, and e^r by its Taylor series to r^7. Gives 0 below −80, where later
// products would turn denormal and slow, and saturates above 88. NaN stays NaN.
inline Vec exp(Vec x) {
  const Vec clamped = _mm256_max_ps(splat(-80), _mm256_min_ps(splat(88), x));
  const Vec n = _mm256_round_ps(clamped * 1.44269504f, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  const Vec r = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), clamped));
  Vec series = splat(1.f / 5040);
  const float terms[] = {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f};
#pragma GCC unroll 7
  for (const float term : terms) series = fma(series, r, splat(term));
  const Vec power = (Vec)_mm256_slli_epi32(_mm256_add_epi32(_mm256_cvtps_epi32(n), _mm256_set1_epi32(127)), 23);
  return _mm256_andnot_ps(_mm256_cmp_ps(x, splat(-80), _CMP_LT_OQ), series * power);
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
