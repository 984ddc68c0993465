// Quantised matrices in bitsandbytes' two layouts: making them, and a product with them in stock operators, which runs on
// any device.
//
//     4 bits   uint8 codes [blocks, size / 2], two to a byte with the first in the high half; value = levels[code] · scale
//     8 bits   int8 codes [rows, columns], with no levels; value = code · scale
//
// Each row of codes has one scale. Blocks of 4-bit codes run on from one row of the matrix to the next, and the last is padded.
#pragma once
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>
#include <torch/csrc/autograd/custom_function.h>

#include <bit>

namespace quantized {

using at::Tensor;

struct Matrix {
  Tensor codes, scales, levels;
  int64_t rows, columns;

  Matrix(const Tensor& givenCodes, const Tensor& givenScales, const Tensor& givenLevels, int64_t rows, int64_t columns)
      : codes(givenCodes), scales(givenScales), levels(givenLevels), rows(rows), columns(columns) {
    const auto fits = [&](const Tensor& t, at::IntArrayRef shape, at::ScalarType type) {
      return t.sizes() == shape && t.scalar_type() == type && t.is_contiguous() && t.device() == codes.device();
    };
    TORCH_CHECK(codes.dim() == 2 && codes.numel() > 0 && fits(scales, {codes.size(0)}, at::kFloat),
                "expected rows of codes, and an fp32 scale for each");
    // The kernels tell a matrix from its transpose by which stride is 1.
    TORCH_CHECK(rows > 0 && columns > 1, "expected a matrix of at least two columns");
    if (!levels.defined()) {
      TORCH_CHECK(fits(codes, {rows, columns}, at::kChar), "expected int8 codes of the matrix's shape");
      return;
    }
    TORCH_CHECK(fits(codes, codes.sizes(), at::kByte) && fits(levels, {16}, at::kFloat), "expected uint8 codes and 16 levels");
    TORCH_CHECK(blockSize() >= 32 && std::has_single_bit(uint64_t(blockSize())), "a block must be a power of 2, from 32");
    TORCH_CHECK(rows <= 2 * codes.numel() / columns, "there are too few codes for the matrix");
  }

  int64_t blockSize() const { return codes.size(1) * (levels.defined() ? 2 : 1); }

  // The values in fp32. While it runs, this takes 6 bytes for each.
  Tensor dense() const {
    const at::NoGradGuard noGrad;
    if (!levels.defined()) return codes.to(at::kFloat).mul_(scales.unsqueeze(1));
    // Row n of this table holds the two levels that a byte of value n stands for.
    const Tensor pairs = at::stack({levels.unsqueeze(1).expand({16, 16}), levels.expand({16, 16})}, 2).view({256, 2});
    const Tensor blocks = pairs.index_select(0, codes.view({-1}).to(at::kInt)).view({-1, blockSize()});
    return blocks.mul_(scales.unsqueeze(1)).view({-1}).narrow(0, 0, rows * columns).view({rows, columns});
  }
};

// x·wᵀ. Only the codes are saved, so w is dense for the length of one product and no longer.
struct Product : torch::autograd::Function<Product> {
  static Tensor forward(torch::autograd::AutogradContext* ctx, Tensor x, Tensor codes, Tensor scales,
                        std::optional<Tensor> levels, int64_t rows) {
    TORCH_CHECK(x.dim() == 2 && x.is_floating_point(), "expected a matrix of floats");
    const Matrix w(codes, scales, levels.value_or(Tensor()), rows, x.size(1));
    ctx->save_for_backward({w.codes, w.scales, w.levels});
    ctx->saved_data["columns"] = w.columns;
    return x.mm(w.dense().to(x.scalar_type()).t());
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* ctx, torch::autograd::variable_list grads) {
    const auto saved = ctx->get_saved_variables();
    const Tensor& dy = grads[0];
    const Matrix w(saved[0], saved[1], saved[2], dy.size(1), ctx->saved_data["columns"].toInt());
    return {dy.mm(w.dense().to(dy.scalar_type())), {}, {}, {}, {}};
  }
};

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));

// Gives each value the nearest level, and the lower one on a tie. `bounds` lie halfway between the levels.
inline void toFourBits(const float* values, int64_t count, float largest, const Floats* bounds, uint8_t* codes) {
  const float inverse = 1 / std::max(largest, 1e-38f);
  for (int64_t i = 0; i < count; i += 4) {
    Floats scaled;
    std::memcpy(&scaled, values + i, sizeof scaled);
    scaled *= inverse;
    Ints code{};
#pragma GCC unroll 15
    for (int bound = 0; bound < 15; bound++) code -= scaled > bounds[bound];
    codes[i / 2] = code[0] << 4 | code[1];
    codes[i / 2 + 1] = code[2] << 4 | code[3];
  }
}

// Quantises each row of `values` by its largest magnitude, and returns the codes and the scales. `levels` must ascend.
// Each step rounds as bitsandbytes' does, since values that were stored in 16 bits often fall on a tie. It runs on the CPU
// only, so that every device gets the same codes.
inline std::tuple<Tensor, Tensor> quantize(const Tensor& given, const std::optional<Tensor>& levels) {
  const at::NoGradGuard noGrad;
  TORCH_CHECK(given.is_cpu() && given.dim() == 2 && given.numel() > 0, "expected a matrix on the CPU");
  const Tensor values = given.to(at::kFloat).contiguous();
  if (!levels) {
    const Tensor halves = values.clamp(-65504, 65504).to(at::kHalf).to(at::kFloat), largest = halves.abs().amax(1);
    const Tensor factors = largest.clamp_min(1e-30).reciprocal().mul_(127).unsqueeze(1);
    return {halves.mul_(factors).round_().to(at::kChar), largest.div(127)};
  }
  const int64_t blocks = values.size(0), size = values.size(1);
  TORCH_CHECK(levels->is_cpu() && levels->dim() == 1 && levels->numel() == 16, "expected 16 levels on the CPU");
  TORCH_CHECK(size % 4 == 0, "a block's size must be a multiple of 4");
  const auto level = levels->accessor<float, 1>();
  Floats bounds[15];
  for (int i = 0; i < 15; i++) bounds[i] = Floats{} + (level[i] + level[i + 1]) / 2;
  const Tensor largest = values.abs().amax(1), codes = at::empty({blocks, size / 2}, at::kByte);
  const float *from = values.const_data_ptr<float>(), *scales = largest.const_data_ptr<float>();
  uint8_t* to = codes.mutable_data_ptr<uint8_t>();
  at::parallel_for(0, blocks, 256, [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i++) toFourBits(from + i * size, size, scales[i], bounds, to + i * size / 2);
  });
  return {codes, largest};
}

}  // namespace quantized
