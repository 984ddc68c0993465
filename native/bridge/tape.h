// Operator calls that were recorded once and can be made again without JavaScript. It is to a CPU what a CUDA graph is
// to a GPU. Decoding a token makes hundreds of small calls, and the weights that stream by between two of them push
// V8's code and data out of the processor's caches, so that each call from JavaScript is several times slower than usual.
#pragma once
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <unordered_map>

#include "guards.h"

namespace bridge {

// Visits a tensor, or each tensor of a list.
template <class Visit>
void eachTensor(const c10::IValue& value, Visit visit) {
  if (value.isTensor()) visit(value.toTensor());
  else if (value.isTensorList()) for (const c10::IValue& item : value.toListRef()) visit(item.toTensor());
}

// The input and each call's results have a slot, which every replay fills anew. Other tensors, such as weights, are
// held as they are, so a replay sees their present values.
class Tape {
  struct Read { int argument, item, slot; };  // `item` is −1 unless the argument is a list
  struct Call {
    c10::OperatorHandle op;
    Arguments arguments;
    std::vector<Read> reads;
    std::vector<int> lastUses;
  };
  // A weak pointer lets the tensor's memory go, but keeps its address from being used again.
  struct Slot { c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor; size_t lastCall; };

  std::vector<Call> calls;
  std::vector<Slot> slots;
  std::unordered_map<const c10::TensorImpl*, int> slotOf;
  const std::vector<int64_t> inputShape;
  const at::ScalarType inputType;
  size_t slotCount = 0;
  int output = 0;

  void addSlot(const at::Tensor& tensor) {
    slotOf[tensor.unsafeGetTensorImpl()] = slots.size();
    slots.push_back({decltype(Slot::tensor)(tensor.getIntrusivePtr()), calls.empty() ? 0 : calls.size() - 1});
  }

  // Notes a read by the latest call, if the tensor has a slot.
  bool noteRead(const at::Tensor& tensor, int argument, int item) {
    const auto found = slotOf.find(tensor.unsafeGetTensorImpl());
    if (found == slotOf.end()) return false;
    calls.back().reads.push_back({argument, item, found->second});
    slots[found->second].lastCall = calls.size() - 1;
    return true;
  }

 public:
  // False once the work has done something that a replay would not do again, such as reading a tensor's values.
  bool isFaithful = true;

  explicit Tape(const at::Tensor& input) : inputShape(input.sizes().vec()), inputType(input.scalar_type()) { addSlot(input); }

  // Makes a call, whose arguments are replaced by its results, and records it.
  void call(const c10::OperatorHandle& op, Arguments& stack) {
    const bool wasFaithful = std::exchange(isFaithful, false);
    Arguments& kept = calls.emplace_back(Call{op, stack}).arguments;
    for (int i = 0; i < int(kept.size()); i++) {
      if (kept[i].isTensor() && noteRead(kept[i].toTensor(), i, -1)) kept[i] = c10::IValue();
      if (!kept[i].isTensorList()) continue;
      std::vector<at::Tensor> items = kept[i].toTensorVector();
      for (int item = 0; item < int(items.size()); item++) if (noteRead(items[item], i, item)) items[item].reset();
      kept[i] = items;
    }
    op.callBoxed(stack);
    for (const c10::IValue& result : stack) eachTensor(result, [&](const at::Tensor& tensor) { addSlot(tensor); });
    isFaithful = wasFaithful && !at::GradMode::is_enabled();
  }

  // Ends the recording, and returns whether it can be replayed.
  bool finish(const at::Tensor& result) {
    const auto found = slotOf.find(result.unsafeGetTensorImpl());
    if (!isFaithful || found == slotOf.end() || calls.empty()) return false;
    output = found->second;
    slotCount = slots.size();
    for (int slot = 0; slot < int(slotCount); slot++) if (slot != output) calls[slots[slot].lastCall].lastUses.push_back(slot);
    slots.clear(), slotOf.clear();
    return true;
  }

  at::Tensor replay(const at::Tensor& input) const {
    TORCH_CHECK(input.sizes() == inputShape && input.scalar_type() == inputType, "expected an input like the recorded one");
    const at::NoGradGuard noGrad;
    const at::AutoDispatchBelowADInplaceOrView skipsAutograd;
    std::vector<at::Tensor> tensors{input};
    tensors.reserve(slotCount);
    Arguments stack;
    for (const Call& call : calls) {
      stack = call.arguments;
      for (c10::IValue& argument : stack) if (argument.isTensorList()) argument = argument.toTensorList().copy();
      for (const auto [argument, item, slot] : call.reads) {
        if (item < 0) stack[argument] = tensors.at(slot);
        else stack[argument].toTensorList().set(item, tensors.at(slot));
      }
      guard(call.op.schema().name(), stack);
      call.op.callBoxed(stack);
      for (const c10::IValue& result : stack) eachTensor(result, [&](const at::Tensor& tensor) { tensors.push_back(tensor); });
      for (const int slot : call.lastUses) tensors.at(slot).reset();
    }
    return tensors.at(output);
  }
};

}  // namespace bridge
