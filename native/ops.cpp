// Registers the CPU kernels as differentiable operators, grpo_ma::*, where the processor can run them, and the
// operators on quantised matrices that need no kernels as grpo_ma_stock::*.
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <functional>
#include <numeric>

#include "kernels/kernels.h"
#include "quantized.h"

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

// Returns a function that recomputes a node's result from what the node saves anyway, or none if that is not cheap.
std::function<Tensor()> remakerOf(Node* node);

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

struct Attend : Function<Attend> {
  static kernels::Attention view(const Tensors& t, double scale) {
    return {in(t[0]), in(t[1]), in(t[2]), t[1].size(0), t[0].size(1), t[1].size(1), t[0].size(2),
            static_cast<const kernels::Span*>(t[3].const_data_ptr()), t[3].size(0),
            static_cast<const kernels::Range*>(t[4].const_data_ptr()),
            t[5].defined() ? static_cast<const kernels::Bounds*>(t[5].const_data_ptr()) : nullptr, float(scale)};
  }

  static void checkSpans(const kernels::Attention& a, int64_t queries, int64_t rangeCount) {
    int64_t next = 0;
    for (const auto& span : c10::ArrayRef(a.spans, a.spanCount)) {
      TORCH_CHECK(span.start == next && span.count > 0, "spans must cover the queries in order");
      TORCH_CHECK(span.firstRange >= 0 && span.rangeCount > 0 && span.rangeCount <= rangeCount - span.firstRange,
                  "a span names a range that does not exist");
      int64_t keys = 0;
      for (const auto& range : c10::ArrayRef(a.ranges + span.firstRange, span.rangeCount)) {
        TORCH_CHECK(range.start >= 0 && range.count > 0 && range.count <= a.keys - range.start, "a range is out of bounds");
        keys += range.count;
      }
      TORCH_CHECK(span.count <= keys && keys <= a.keys, "a span has too few or too many keys");
      TORCH_CHECK(span.count <= queries - next, "spans must cover the queries in order");
      for (int64_t i = next; a.bounds && i < next + span.count; i++) {
        const auto [first, end] = a.bounds[i];
        TORCH_CHECK(first >= 0 && first < end && end <= keys, "a query's bounds are outside its span's keys");
      }
      next += span.count;
    }
    TORCH_CHECK(next == queries, "spans must cover the queries in order");
  }

  static Tensor forward(AutogradContext* ctx, Tensor q, Tensor k, Tensor v, Tensor spans, Tensor ranges,
                        MaybeTensor bounds, std::optional<double> givenScale) {
    const Tensors inputs{checked(q, {q.size(0), q.size(1), q.size(2)}), checked(k, {k.size(0), k.size(1), q.size(2)}),
                         checked(v, k.sizes()), checked(spans, {spans.size(0), 4}, at::kInt),
                         checked(ranges, {ranges.size(0), 2}, at::kInt),
                         bounds ? checked(*bounds, {q.size(0), 2}, at::kInt) : Tensor()};
    const double scale = givenScale.value_or(1 / std::sqrt(double(q.size(2))));
    TORCH_CHECK(q.size(1) % k.size(1) == 0, "query heads must be a multiple of key-value heads");
    checkSpans(view(inputs, scale), q.size(0), ranges.size(0));
    const Tensor result = at::empty_like(inputs[0]);
    cpu->attend(view(inputs, scale), out(result));
    save(ctx, inputs, scale);
    return result;
  }

  static Tensors backward(AutogradContext* ctx, Tensors grads) {
    const auto inputs = ctx->get_saved_variables();
    const auto a = view(inputs, ctx->saved_data["number"].toDouble());
    const int64_t threads = at::get_num_threads(), shares = threads / std::gcd(threads, a.kvHeads);
    const Tensor dq = at::empty_like(inputs[0]);
    const Tensor dkv = at::zeros({2, shares, a.keys, a.kvHeads, a.headDim}, dq.options());
    cpu->attendBackward(a, in(grads[0].contiguous()), out(dq), out(dkv[0]), out(dkv[1]), shares);
    return {dq, dkv[0].sum(0), dkv[1].sum(0), {}, {}, {}, {}};
  }
};

struct RmsNorm : Function<RmsNorm> {
  static Tensor again(const Tensors& saved, double eps) { return forward(nullptr, saved[0], saved[1], eps); }

  static Tensor forward(AutogradContext* ctx, Tensor x, Tensor weight, double eps) {
    x = checked(x, x.sizes());
    weight = checked(weight, {x.size(-1)});
    const Tensor y = at::empty_like(x);
    cpu->rmsNorm(in(x), in(weight), eps, x.numel() / x.size(-1), x.size(-1), out(y));
    save(ctx, {x, weight}, eps);
    return y;
  }

  static Tensors backward(AutogradContext* ctx, Tensors grads) {
    const auto saved = ctx->get_saved_variables();
    const Tensor &x = saved[0], &weight = saved[1], dy = grads[0].contiguous(), dx = at::empty_like(x);
    const double eps = ctx->saved_data["number"].toDouble();
    const int64_t size = x.size(-1), rows = x.numel() / size;
    Tensor dWeight;
    if (ctx->needs_input_grad(1)) {
      cpu->rmsNorm(in(x), in(weight.new_ones({size})), eps, rows, size, out(dx));
      dWeight = dx.mul(dy).view({rows, size}).sum(0);
    }
    cpu->rmsNormBackward(in(x), in(weight), eps, in(dy), rows, size, out(dx));
    return {dx, dWeight, {}};
  }
};

template <kernels::Gate kernels::Kernels::*GATE>
struct Gated : Function<Gated<GATE>> {
  static Tensor again(const Tensors& saved, double) { return forward(nullptr, saved[0], saved[1]); }

  static Tensor forward(AutogradContext* ctx, Tensor gate, Tensor up) {
    gate = checked(gate, gate.sizes());
    up = checked(up, gate.sizes());
    const Tensor y = at::empty_like(gate);
    (cpu->*GATE).forward(in(gate), in(up), y.numel(), out(y));
    save(ctx, {gate, up});
    return y;
  }

  static Tensors backward(AutogradContext* ctx, Tensors grads) {
    const auto saved = ctx->get_saved_variables();
    const Tensor dGate = at::empty_like(saved[0]), dUp = at::empty_like(saved[0]);
    (cpu->*GATE).backward(in(saved[0]), in(saved[1]), in(grads[0].contiguous()), dUp.numel(), out(dGate), out(dUp));
    return {dGate, dUp};
  }
};

using Swiglu = Gated<&kernels::Kernels::swiglu>;
using Geglu = Gated<&kernels::Kernels::geglu>;

template <class Op>
std::function<Tensor()> remakerIf(Node* node) {
  auto* own = dynamic_cast<torch::autograd::CppNode<Op>*>(node);
  if (!own) return {};
  return [own] { return Op::again(own->ctx_.get_saved_variables(), own->ctx_.saved_data["number"].toDouble()); };
}

// The results of norms and gates are recomputed, since they are three tenths of what a block would otherwise save.
std::function<Tensor()> remakerOf(Node* node) {
  if (auto remake = remakerIf<RmsNorm>(node)) return remake;
  if (auto remake = remakerIf<Swiglu>(node)) return remake;
  return remakerIf<Geglu>(node);
}

struct Rotate : Function<Rotate> {
  static Tensor turn(const Tensor& x, const Tensors& angles, float direction) {
    const Tensor y = at::empty_like(x);
    cpu->rotate(in(x), in(angles[0]), in(angles[1]), direction, x.size(0), x.size(1), x.size(2), out(y));
    return y;
  }

  static Tensor forward(AutogradContext* ctx, Tensor x, Tensor cos, Tensor sin) {
    const int64_t half = x.size(2) / 2;
    const Tensors angles{checked(cos, {x.size(0), 1, half}), checked(sin, {x.size(0), 1, half})};
    save(ctx, angles);
    return turn(checked(x, {x.size(0), x.size(1), 2 * half}), angles, 1);
  }

  static Tensors backward(AutogradContext* ctx, Tensors grads) {
    return {turn(grads[0].contiguous(), ctx->get_saved_variables(), -1), {}, {}};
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

struct Convolve : Function<Convolve> {
  static kernels::Convolution view(const Tensors& t, bool silu) {
    return {in(t[0]), in(t[1]), in(t[2]), t[3].const_data_ptr<int64_t>(), t[0].size(0), t[0].size(1), t[2].size(0), silu};
  }

  static Tensor forward(AutogradContext* ctx, Tensor x, Tensor before, Tensor filter, Tensor windows, bool silu) {
    const int64_t tokens = x.size(0), channels = x.size(1), taps = filter.size(0);
    const Tensors inputs{checked(x, {tokens, channels}), checked(before, {before.size(0), channels}),
                         checked(filter, {taps, channels}), checked(windows, {tokens * taps}, at::kLong)};
    const auto c = view(inputs, silu);
    const int64_t rows = tokens + before.size(0);
    for (const int64_t row : c10::ArrayRef(c.windows, tokens * taps)) TORCH_CHECK(row >= 0 && row < rows, "no such row");
    const Tensor y = at::empty_like(inputs[0]);
    cpu->convolve(c, out(y));
    save(ctx, inputs, silu);
    return y;
  }

  static Tensors backward(AutogradContext* ctx, Tensors grads) {
    const auto inputs = ctx->get_saved_variables();
    const Tensor dx = zerosLike(inputs[0]), dBefore = zerosLike(inputs[1]);
    const Tensor dFilter = ctx->needs_input_grad(2) ? zerosLike(inputs[2]) : Tensor();
    const bool silu = ctx->saved_data["number"].toDouble();
    cpu->convolveBackward(view(inputs, silu), in(grads[0].contiguous()), out(dx), out(dBefore),
                          dFilter.defined() ? out(dFilter) : nullptr);
    return {dx, dBefore, dFilter, {}, {}};
  }
};

// Gives the output and the state after the last chunk. The inputs are qkv, g, beta, the states and the chunks.
struct DeltaRule : Function<DeltaRule> {
  static kernels::DeltaRule view(const Tensors& t, double eps) {
    const int64_t heads = t[3].size(1), keyDim = t[3].size(2), valueDim = t[3].size(3);
    return {in(t[0]), in(t[1]), in(t[2]), (t[0].size(1) - heads * valueDim) / (2 * keyDim), heads, keyDim, valueDim,
            static_cast<const kernels::Chunk*>(t[4].const_data_ptr()), t[4].size(0), float(eps)};
  }

  // A tree starts with one state, and each chunk adds one.
  static Tensors checkedInputs(const Tensors& t, bool isTree) {
    const int64_t tokens = t[0].size(0), heads = t[3].size(1);
    int64_t states = isTree ? 1 : t[3].size(0), next = 0;
    const Tensors inputs{checked(t[0], {tokens, t[0].size(1)}), checked(t[1], {tokens, heads}), checked(t[2], {tokens, heads}),
                         checked(t[3], {states, heads, t[3].size(2), t[3].size(3)}),
                         checked(t[4], {t[4].size(0), 3}, at::kInt)};
    const auto r = view(inputs, 0);
    TORCH_CHECK(r.keyHeads > 0 && heads % r.keyHeads == 0 && t[0].size(1) == 2 * r.keyHeads * r.keyDim + heads * r.valueDim,
                "queries, keys and values do not fit the state's shape");
    for (const auto& chunk : c10::ArrayRef(r.chunks, r.chunkCount)) {
      TORCH_CHECK(chunk.start == next && chunk.count > 0, "chunks must cover the tokens in order");
      TORCH_CHECK(chunk.count <= kernels::LONGEST_CHUNK, "a chunk is too long");
      TORCH_CHECK(chunk.state >= 0 && chunk.state < states, "a chunk starts from a state that does not exist");
      next += chunk.count;
      states += isTree;
    }
    TORCH_CHECK(next == tokens, "chunks must cover the tokens in order");
    return inputs;
  }

  static Tensor newOutput(const Tensors& t) { return at::empty({t[0].size(0), t[3].size(1) * t[3].size(3)}, at::kFloat); }

  static Tensor inPlace(const Tensor& qkv, const Tensor& g, const Tensor& beta, const Tensor& pool, const Tensor& chunks,
                        double eps) {
    TORCH_CHECK(pool.is_contiguous(), "the pool must be contiguous");
    const Tensors inputs = checkedInputs({qkv, g, beta, pool, chunks}, false);
    for (const Tensor& t : inputs) TORCH_CHECK(!at::GradMode::is_enabled() || !t.requires_grad(), "this has no derivative");
    const Tensor y = newOutput(inputs);
    cpu->deltaRuleInPlace(view(inputs, eps), out(pool), out(y));
    return y;
  }

  static Tensors forward(AutogradContext* ctx, Tensor qkv, Tensor g, Tensor beta, Tensor first, Tensor chunks, double eps) {
    const Tensors inputs = checkedInputs({qkv, g, beta, first, chunks}, true);
    const Tensor y = newOutput(inputs), last = at::empty(first.sizes(), at::kFloat);
    cpu->deltaRule(view(inputs, eps), in(inputs[3]), out(y), out(last));
    save(ctx, inputs, eps);
    return {y, last};
  }

  static Tensors backward(AutogradContext* ctx, Tensors grads) {
    const auto t = ctx->get_saved_variables();
    const Tensors d{zerosLike(t[0]), zerosLike(t[1]), zerosLike(t[2]), zerosLike(t[3]), {}, {}};
    cpu->deltaRuleBackward(view(t, ctx->saved_data["number"].toDouble()), in(t[3]), in(grads[0].contiguous()),
                           in(grads[1].contiguous()), {out(d[0]), out(d[1]), out(d[2]), out(d[3])});
    return d;
  }
};

}  // namespace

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
