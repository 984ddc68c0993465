/**
 * The operators that the bridge will call, as "name.overload". libtorch has thousands more, and many of those trust
 * their arguments. test/engine/tensor/bridge.test.ts feeds each one here bad arguments; native/bridge/guards.h adds missing checks.
 */
const STOCK = `
  _foreach_mul_.Scalar _foreach_norm.Scalar _foreach_zero_ _fused_adamw_ abs add.Scalar add.Tensor addcmul addcmul_ addmm addmm_ all argmax
  block_diag cat clamp clamp.Tensor copy_ cos cumsum detach div.Scalar div.Tensor dropout embedding empty.memory_format exp expand full
  full_like gather ge.Scalar ge.Tensor gelu gt.Scalar index_add index_copy index_copy_ index_fill.int_Scalar
  index_select isfinite layer_norm linalg_solve_triangular linalg_vector_norm linear log_softmax.int lt.Tensor masked_fill.Scalar masked_fill_.Scalar matmul max min
  mul.Scalar mul.Tensor mul_.Tensor narrow normal_ permute rand randn reshape rms_norm roll scaled_dot_product_attention scatter.src
  searchsorted.Tensor set_.source_Tensor sigmoid silu sin slice.Tensor softmax.int softplus
  split_with_sizes stack sub.Scalar sub.Tensor sum sum.dim_IntList tanh to.device to.dtype topk
  uniform_ view view.dtype where.self zeros zeros_like`;

/** The operators that have no CPU kernel. */
export const CUDA_ONLY = ["_flash_attention_forward", "mm.dtype"];

const OURS = `
  grpo_ma::attend grpo_ma::chosen_log_probs grpo_ma::convolve grpo_ma::delta_rule grpo_ma::delta_rule_ grpo_ma::geglu
  grpo_ma::linear grpo_ma::rms_norm grpo_ma::rotate grpo_ma::swiglu grpo_ma_ranks::start_sum
  grpo_ma::quantized_linear grpo_ma_stock::dequantize grpo_ma_stock::quantize grpo_ma_stock::quantized_linear`;

export const OPERATORS: ReadonlySet<string> = new Set([...`${STOCK}${OURS}`.trim().split(/\s+/), ...CUDA_ONLY]);
