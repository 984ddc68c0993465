// CPU kernels on plain arrays. The sources are compiled once for each instruction set, and ops/common.h picks the widest
// that the processor has. They trust their arguments, which the operators in ops/ check.
#pragma once
#include <cstdint>

namespace kernels {

// How the codes of a quantised matrix stand for its values. native/quantized.h describes the two layouts.
struct Quantization {
  const float* scales;
  const float* levels;  // null for 8-bit codes
  int64_t blockSize;
};

// A read-only matrix of fp32, bf16 or codes. One of its two strides is 1.
struct Matrix {
  const void* data;
  int64_t rowStride, colStride;
  bool bf16 = false;
  const Quantization* quantization = nullptr;
};

// out[m, n] = (add ? out : 0) + alpha · a[m, k] · b[k, n], summed in fp32. Only b may be bf16 or quantised.
struct Product {
  int64_t m, n, k;
  Matrix a, b;
  float* out;
  int64_t outStride;
  float alpha = 1;
  bool add = false;
};

// A run of queries, whose keys are the concatenation of `rangeCount` ranges. The last `count` keys belong to the queries themselves.
struct Span { int32_t start, count, firstRange, rangeCount; };
struct Range { int32_t start, count; };
// The first of its span's keys that a query sees, and one past the last.
struct Bounds { int32_t first, end; };

struct Attention {
  const float *q, *k, *v;  // q: [T, heads, headDim]; k, v: [keys, kvHeads, headDim]
  int64_t keys, heads, kvHeads, headDim;
  const Span* spans;
  int64_t spanCount;
  const Range* ranges;
  const Bounds* bounds;  // null where each query sees the keys up to its own
  float scale;
};

// activation(gate) · up
struct Gate {
  void (*forward)(const float* gate, const float* up, int64_t count, float* out);
  void (*backward)(const float* gate, const float* up, const float* dOut, int64_t count, float* dGate, float* dUp);
};

struct Convolution {
  const float *x, *before, *filter;  // [tokens, channels], [any, channels], [taps, channels]
  const int64_t* windows;            // [tokens, taps]: the rows that a token reads, with those of `before` after x's
  int64_t tokens, channels, taps;
  bool silu;
};

constexpr int64_t LONGEST_CHUNK = 64;
// A run of tokens with no fork inside, and the state that it starts from.
struct Chunk { int32_t start, count, state; };

struct DeltaRule {
  const float* qkv;       // [T, 2 · keyHeads · keyDim + heads · valueDim]; the kernel normalises queries and keys
  const float *g, *beta;  // [T, heads]
  int64_t keyHeads, heads, keyDim, valueDim;
  const Chunk* chunks;
  int64_t chunkCount;
  float eps;
};
struct DeltaGradients { float *qkv, *g, *beta, *first; };

struct Kernels {
  void (*multiply)(const Product& product);

  void (*attend)(const Attention& in, float* out);
  // dk and dv are `shares` zeroed copies, which the caller sums: threads then never write to one place.
  void (*attendBackward)(const Attention& in, const float* dOut, float* dq, float* dk, float* dv, int64_t shares);

  void (*rmsNorm)(const float* x, const float* weight, float eps, int64_t rows, int64_t size, float* out);
  void (*rmsNormBackward)(const float* x, const float* weight, float eps, const float* dOut, int64_t rows, int64_t size,
                          float* dx);

  Gate swiglu, geglu;

  // Turns the pairs (i, i + headDim/2) of x[rows, heads, headDim] by direction · angle; cos and sin are [rows, headDim/2].
  void (*rotate)(const float* x, const float* cos, const float* sin, float direction, int64_t rows, int64_t heads,
                 int64_t headDim, float* out);

  // out[row] = log-softmax(scale · logits[row])[tokens[row]]. With `derive`, the logits are overwritten with its gradient.
  // Unless `cap` is 0, each logit first becomes cap · tanh(logit / cap).
  void (*chosenLogProbs)(float* logits, const int64_t* tokens, float scale, float cap, bool derive, int64_t rows,
                         int64_t size, float* out);

  void (*convolve)(Convolution in, float* out);
  // Adds to the gradients. dFilter may be null.
  void (*convolveBackward)(Convolution in, const float* dOut, float* dx, float* dBefore, float* dFilter);

  // Runs the delta rule over a tree of chunks.
  // A state is [heads, keyDim, valueDim]: number 0 is `first`, and number c + 1 is that after chunk c.
  void (*deltaRule)(const DeltaRule& in, const float* first, float* out, float* last);
  // d.qkv must be zeroed.
  void (*deltaRuleBackward)(const DeltaRule& in, const float* first, const float* dOut, const float* dLast,
                            const DeltaGradients& d);
  // Runs the delta rule for a sampler. Each chunk in turn updates its state, which is a row of `pool`.
  void (*deltaRuleInPlace)(const DeltaRule& in, float* pool, float* out);
};

namespace avx2 { extern const Kernels all; }
namespace avx512 { extern const Kernels all; }
namespace neon { extern const Kernels all; }

}  // namespace kernels
