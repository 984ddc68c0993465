// Registers the CPU kernels as differentiable operators, grpo_ma::*, where the processor can run them, and the
// operators on quantised matrices that need no kernels as grpo_ma_stock::*.
#include "ops/linear.h"
#include "ops/mixers.h"
#include "ops/pointwise.h"
#include "quantized.h"

TORCH_LIBRARY(grpo_ma_stock, m) {
  using T = const Tensor&;
  m.def("quantize", quantized::quantize);
  m.def("dequantize", [](T codes, T scales, const MaybeTensor& levels, int64_t rows, int64_t columns) {
    return quantized::Matrix(codes, scales, levels.value_or(Tensor()), rows, columns).dense();
  });
  m.def("quantized_linear", [](T x, T codes, T scales, const MaybeTensor& levels, int64_t rows) {
    return quantized::Product::apply(x, codes, scales, levels, rows);
  });
}

TORCH_LIBRARY(grpo_ma, m) {
  if (!cpu) return;
  using T = const Tensor&;
  m.def("linear(Tensor x, Tensor w, Tensor? a, Tensor? b, float scale, bool in_bf16=False) -> Tensor",
        [](T x, T w, const MaybeTensor& a, const MaybeTensor& b, double scale, bool inBf16) {
          return run<Linear>(x, w, a, b, scale, MaybeTensor(), MaybeTensor(), int64_t(0), inBf16);
        });
  m.def("quantized_linear", [](T x, T codes, T scales, const MaybeTensor& levels, int64_t rows, const MaybeTensor& a,
                               const MaybeTensor& b, double scale) {
    return run<Linear>(x, codes, a, b, scale, MaybeTensor(scales), levels, rows, false);
  });
  m.def("attend", [](T q, T k, T v, T spans, T ranges, const MaybeTensor& bounds, std::optional<double> scale) {
    return run<Attend>(q, k, v, spans, ranges, bounds, scale);
  });
  m.def("chosen_log_probs", [](T x, T w, T tokens, double scale, std::optional<double> cap) {
    return run<ChosenLogProbs>(x, w, tokens, scale, cap);
  });
  m.def("rms_norm", [](T x, const MaybeTensor& weight, double eps) {
    return run<RmsNorm>(x, weight ? *weight : at::ones({x.size(-1)}, at::kFloat), eps);
  });
  m.def("swiglu", [](T gate, T up) { return run<Swiglu>(gate, up); });
  m.def("geglu", [](T gate, T up) { return run<Geglu>(gate, up); });
  m.def("rotate", [](T x, T cos, T sin) { return run<Rotate>(x, cos, sin); });
  m.def("convolve", [](T x, T before, T filter, T windows, bool silu) {
    return run<Convolve>(x, before, filter, windows, silu);
  });
  m.def("delta_rule", [](T qkv, T g, T beta, T first, T chunks, double eps) {
    const Tensors results = run<DeltaRule>(qkv, g, beta, first, chunks, eps);
    return std::tuple(results[0], results[1]);
  });
  m.def("delta_rule_(Tensor qkv, Tensor g, Tensor beta, Tensor(a!) pool, Tensor chunks, float eps) -> Tensor",
        DeltaRule::inPlace);
}
