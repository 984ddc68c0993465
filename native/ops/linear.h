// Products with a weight: a linear layer with its LoRA, and the head that gives log-probabilities.
#pragma once
#include "../quantized.h"
#include "common.h"
#include "pointwise.h"

namespace {

// A contiguous matrix, or its transpose, without the cost of a tensor view.
struct Operand {
  int64_t rows, columns;
  kernels::Matrix matrix;

  Operand(const Tensor& t)
      : rows(t.size(0)), columns(t.size(1)), matrix{t.const_data_ptr(), columns, 1, t.scalar_type() == at::kBFloat16} {}
  Operand(int64_t rows, int64_t columns, const kernels::Matrix& matrix) : rows(rows), columns(columns), matrix(matrix) {}
};

Operand transposed(Operand m) {
  std::swap(m.rows, m.columns);
  std::swap(m.matrix.rowStride, m.matrix.colStride);
  return m;
}

Tensor product(const Operand& a, const Operand& b, float alpha = 1, const Tensor& addTo = {}) {
  const Tensor result = addTo.defined() ? addTo : at::empty({a.rows, b.columns}, at::kFloat);
  cpu->multiply({a.rows, b.columns, a.columns, a.matrix, b.matrix, out(result), b.columns, alpha, addTo.defined()});
  return result;
}

// The product of x and a quantised matrix, or that matrix's transpose.
Tensor quantizedProduct(const Tensor& x, const quantized::Matrix& w, bool isTransposed) {
  TORCH_CHECK(w.codes.is_cpu(), "expected codes on the CPU");
  const kernels::Quantization quantization{in(w.scales), w.levels.defined() ? in(w.levels) : nullptr, w.blockSize()};
  const Operand matrix(w.rows, w.columns, {w.codes.const_data_ptr(), w.columns, 1, false, &quantization});
  return product(x, isTransposed ? transposed(matrix) : matrix);
}

// With fewer rows a product waits for memory, and oneDNN would also reorder the weights for each call.
constexpr int64_t FEWEST_BF16_ROWS = 64;

// a·b with both, and the result, rounded to bf16. libtorch gives it to oneDNN, which has kernels for AMX and for bf16 dot products.
Tensor bf16Product(const Tensor& a, const Tensor& b) { return a.to(at::kBFloat16).mm(b.to(at::kBFloat16)).to(at::kFloat); }

// x·wᵀ + scale·(x·aᵀ)·bᵀ. With `scales`, w holds the codes of a quantised matrix that has `rows` rows. With `inBf16`,
// the products with w and for its gradient are made in bf16, if x has many rows.
struct Linear : Function<Linear> {
  static Tensor forward(AutogradContext* ctx, Tensor x, Tensor w, MaybeTensor a, MaybeTensor b, double scale,
                        MaybeTensor scales, MaybeTensor givenLevels, int64_t rows, bool inBf16) {
    TORCH_CHECK(a.has_value() == b.has_value(), "LoRA needs both of its matrices");
    const bool savesInput = ctx && (w.requires_grad() || a) && !remakerOf(x.grad_fn().get());
    const Tensor levels = givenLevels.value_or(Tensor());
    x = checked(x, {x.size(0), (scales ? x : w).size(1)});
    if (!scales) w = checkedWeight(w);
    inBf16 &= x.size(0) >= FEWEST_BF16_ROWS;
    Tensor y, low;
    if (scales) y = quantizedProduct(x, {w, *scales, levels, rows, x.size(1)}, true);
    else y = inBf16 ? bf16Product(x, w.t()) : product(x, transposed(w));
    if (a) {
      a = checked(*a, {a->size(0), x.size(1)});
      b = checked(*b, {y.size(1), a->size(0)});
      low = product(x, transposed(*a));
      product(low, transposed(*b), scale, y);
    }
    if (!ctx) return y;
    save(ctx, {savesInput ? x : Tensor(), w, a.value_or(Tensor()), b.value_or(Tensor()), low,
               scales.value_or(Tensor()), levels}, scale);
    ctx->saved_data["columns"] = x.size(1);
    ctx->saved_data["inBf16"] = inBf16;
    return y;
  }

  static Tensors backward(AutogradContext* ctx, Tensors grads) {
    const auto saved = ctx->get_saved_variables();
    const Tensor &w = saved[1], &a = saved[2], &b = saved[3], &low = saved[4], &scales = saved[5], &levels = saved[6];
    // The node that made x runs after this one, so it still holds what it saved.
    const auto remake = remakerOf(torch::autograd::get_current_node()->next_edge(0).function.get());
    const Tensor x = remake && (a.defined() || ctx->needs_input_grad(1)) ? remake() : saved[0];
    const Tensor dy = grads[0].contiguous();
    const float scale = ctx->saved_data["number"].toDouble();
    const bool inBf16 = ctx->saved_data["inBf16"].toBool();
    Tensor dx, dw, da, db;
    if (ctx->needs_input_grad(0)) {
      dx = scales.defined() ? quantizedProduct(dy, {w, scales, levels, dy.size(1), ctx->saved_data["columns"].toInt()}, false)
           : inBf16         ? bf16Product(dy, w)
                            : product(dy, w);
    }
    if (ctx->needs_input_grad(1)) dw = inBf16 ? bf16Product(dy.t(), x) : product(transposed(dy), x);
    if (a.defined()) {
      const Tensor dLow = product(dy, b, scale);
      if (dx.defined()) product(dLow, a, 1, dx);
      da = product(transposed(dLow), x);
      db = product(transposed(dy), low, scale);
    }
    return {dx, dw, da, db, {}, {}, {}, {}, {}};
  }
};

// log-softmax(scale · x·wᵀ) at each row's token, with x·wᵀ soft-capped if there is a cap. The logits turn into their own
// derivative, so they exist once.
struct ChosenLogProbs : Function<ChosenLogProbs> {
  static Tensor forward(AutogradContext* ctx, Tensor x, Tensor w, Tensor tokens, double scale, std::optional<double> cap) {
    const bool needsInput = w.requires_grad();
    x = checked(x, {x.size(0), w.size(1)});
    w = checkedWeight(w);
    tokens = checked(tokens, {x.size(0)}, at::kLong);
    const int64_t* ids = tokens.const_data_ptr<int64_t>();
    for (const int64_t id : c10::ArrayRef(ids, x.size(0))) TORCH_CHECK(id >= 0 && id < w.size(0), "no such token");
    TORCH_CHECK(scale > 0 && cap.value_or(1) > 0, "the scale and the cap must be positive");
    const Tensor logits = product(x, transposed(w)), result = at::empty({x.size(0)}, at::kFloat);
    cpu->chosenLogProbs(out(logits), ids, scale, cap.value_or(0), ctx != nullptr, x.size(0), w.size(0), out(result));
    save(ctx, {needsInput ? x : Tensor(), w, logits});
    return result;
  }

  static Tensors backward(AutogradContext* ctx, Tensors grads) {
    const auto saved = ctx->get_saved_variables();
    const Tensor &x = saved[0], &w = saved[1], &slopes = saved[2], dy = grads[0].unsqueeze(1);
    Tensor dx, dw;
    if (ctx->needs_input_grad(0)) dx = product(slopes, w).mul_(dy);
    if (ctx->needs_input_grad(1)) dw = product(transposed(slopes), x.mul(dy));
    return {dx, dw, {}, {}, {}};
  }
};

}  // namespace
