// Keeps the memory that freed tensors leave in the heap from taking the process over its budget.
//
// The heap keeps freed memory, because reusing it is faster than faulting in fresh pages. But a new tensor that fits
// none of the holes takes fresh pages on top of them, so resident memory can be far above what the live tensors need.
// This allocator hands the holes' pages back to the system whenever the process comes near its limit.
#pragma once
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <atomic>

#include "platform.h"

namespace bridge {

class TrimmingAllocator final : public c10::Allocator {
 public:
  // Returns the process's one allocator, through which libtorch makes every CPU tensor from the first call on.
  static TrimmingAllocator& installed() {
    static TrimmingAllocator* const allocator = new TrimmingAllocator;
    return *allocator;
  }

  void setLimit(int64_t bytes) {
    limit = bytes;
    untilCheck = 0;
  }

  c10::DataPtr allocate(size_t bytes) override {
    if ((untilCheck -= bytes) < 0) makeRoom(bytes);
    return inner->allocate(bytes);
  }

  c10::DeleterFnPtr raw_deleter() const override { return inner->raw_deleter(); }
  void copy_data(void* to, const void* from, size_t bytes) const override { inner->copy_data(to, from, bytes); }

 private:
  static constexpr int64_t LEAST_BETWEEN_CHECKS = 8 << 20, MOST_BETWEEN_CHECKS = 1 << 30;
  c10::Allocator* const inner = c10::GetCPUAllocator();
  std::atomic<int64_t> limit = INT64_MAX, untilCheck = 0;

  TrimmingAllocator() { c10::SetCPUAllocator(this); }

  // Reading the resident size takes a system call, so the next check waits until half of the room has been allocated.
  void makeRoom(int64_t bytes) {
    // An operator may allocate two results before it writes either, and a page is resident only once it is written.
    const int64_t room = limit - platform::residentBytes() - 2 * bytes;
    if (room < LEAST_BETWEEN_CHECKS) platform::releaseFreedMemory();
    untilCheck = std::clamp(room / 2, LEAST_BETWEEN_CHECKS, MOST_BETWEEN_CHECKS);
  }
};

}  // namespace bridge
