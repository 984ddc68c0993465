// Norms, gates and rotary embeddings, each of which works on one token at a time.
#pragma once
#include "common.h"

namespace {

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

// Returns a function that recomputes a node's result from what the node saves anyway, or none if that is not cheap. The
// results of norms and gates are three tenths of what a block would otherwise save.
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

}  // namespace
