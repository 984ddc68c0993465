// Checks that libtorch leaves out, for operators that would otherwise read or write out of bounds.
#pragma once
#include <ATen/core/ivalue.h>

namespace bridge {

using Arguments = std::vector<c10::IValue>;

// AdamW takes six lists: weights, gradients, two moments, the largest second moments (for AMSGrad) and step counts.
inline void guardAdamW(const Arguments& arguments) {
  const auto weights = arguments[0].toTensorVector();
  for (int list = 0; list < 6; list++) {
    const auto tensors = arguments[list].toTensorVector();
    if (list == 4 && tensors.empty()) continue;
    TORCH_CHECK(tensors.size() == weights.size(), "the lists must have one length");
    for (size_t i = 0; i < tensors.size(); i++) {
      const at::Tensor &t = tensors[i], &weight = weights[i];
      const bool fits = list == 5 ? t.numel() == 1 : t.sizes() == weight.sizes() && t.dtype() == weight.dtype();
      TORCH_CHECK(fits && t.is_contiguous() && t.device() == weight.device(),
                  "expected contiguous tensors like their weight, and one step count for each");
    }
  }
}

inline void guardAttention(const Arguments& arguments) {
  const at::Tensor &q = arguments[0].toTensor(), &k = arguments[1].toTensor(), &v = arguments[2].toTensor();
  TORCH_CHECK(q.dim() >= 2 && q.numel() > 0 && k.numel() > 0, "expected queries and keys");
  TORCH_CHECK(k.dim() == q.dim() && v.sizes() == k.sizes(), "expected keys and values of one shape, with the queries' axes");
}

// set_ is used only to move a tensor in memory. A change of shape would invalidate what autograd has saved.
inline void guardSet(const Arguments& arguments) {
  const at::Tensor &target = arguments[0].toTensor(), &source = arguments[1].toTensor();
  TORCH_CHECK(target.sizes() == source.sizes() && target.dtype() == source.dtype() && !target.requires_grad() &&
              !source.requires_grad(), "expected two tensors of one shape and type, with no gradient");
}

inline void guard(std::string_view name, const Arguments& arguments) {
  if (name == "aten::set_") guardSet(arguments);
  if (name == "aten::_fused_adamw_") guardAdamW(arguments);
  if (name == "aten::scaled_dot_product_attention") guardAttention(arguments);
}

}  // namespace bridge
