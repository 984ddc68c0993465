// What the operators share: the processor's kernels, checks of their arguments, and autograd's bookkeeping.
#pragma once
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <functional>
#include <numeric>

#include "../kernels/kernels.h"

namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::Function;
using torch::autograd::Node;
using Tensors = torch::autograd::variable_list;
using MaybeTensor = std::optional<Tensor>;

// The kernels of the widest instruction set that the processor has, or null.
// GRPO_MA_KERNELS=avx2 holds a processor with AVX-512 to the narrower set.
const kernels::Kernels* const cpu = [] {
#if defined(__x86_64__)
  __builtin_cpu_init();
  const char* asked = std::getenv("GRPO_MA_KERNELS");
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return static_cast<const kernels::Kernels*>(nullptr);
  const bool isWide = __builtin_cpu_supports("avx512f") && !(asked && std::string_view(asked) == "avx2");
  return isWide ? &kernels::avx512::all : &kernels::avx2::all;
#else
  return &kernels::neon::all;
#endif
}();

// The kernels trust their pointers, so every tensor passes through here.
Tensor checked(const Tensor& t, at::IntArrayRef shape, at::ScalarType type = at::kFloat) {
  TORCH_CHECK(t.is_cpu() && t.layout() == at::kStrided && t.scalar_type() == type, "expected a CPU tensor of ", type);
  TORCH_CHECK(t.sizes() == shape && t.numel() > 0, "expected the non-empty shape ", shape, " but got ", t.sizes());
  return t.contiguous();
}

Tensor checkedWeight(const Tensor& w) {
  return checked(w, {w.size(0), w.size(1)}, w.scalar_type() == at::kBFloat16 ? at::kBFloat16 : at::kFloat);
}

const float* in(const Tensor& t) { return t.const_data_ptr<float>(); }
float* out(const Tensor& t) { return t.mutable_data_ptr<float>(); }
Tensor zerosLike(const Tensor& t) { return at::zeros(t.sizes(), at::kFloat); }

// Decoding makes hundreds of small calls a token, so without a gradient no graph node is built and `ctx` is null.
template <class Op, class... Args>
auto run(const Args&... args) {
  return at::GradMode::is_enabled() ? Op::apply(args...) : Op::forward(nullptr, args...);
}

void save(AutogradContext* ctx, Tensors tensors, double number = 0) {
  if (!ctx) return;
  ctx->save_for_backward(std::move(tensors));
  ctx->saved_data["number"] = number;
}

}  // namespace
