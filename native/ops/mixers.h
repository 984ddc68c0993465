// The operators that mix tokens: attention, the short convolution and the delta rule.
#pragma once
#include "common.h"

namespace {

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
