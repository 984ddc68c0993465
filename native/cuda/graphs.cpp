// The Node-API module for CUDA graphs. src/engine/runtime/cuda.ts declares it.
#include <ATen/DeviceAccelerator.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/headeronly/version.h>

#include "../bridge/values.h"

static_assert(CUDA_VERSION >= 12040, "the size of a CUDAGraph depends on this macro, and must be libtorch's");

namespace bridge {
namespace {

struct State {
  std::unordered_map<int64_t, std::unique_ptr<at::cuda::CUDAGraph>> graphs;
  int64_t next = 0;
  c10::cuda::MempoolId_t recordingPool;
  std::optional<c10::cuda::CUDAStream> side;
};

// The state is never destroyed, since at exit CUDA may already have shut down.
State& state = *new State;

// The default stream cannot record. Waiting for the device at each switch orders the two streams' work and memory.
void useSideStream(Call call) {
  if (!state.side) state.side = c10::cuda::getStreamFromPool();
  c10::cuda::setCurrentCUDAStream(toBoolean(call[0]) ? *state.side : c10::cuda::getDefaultCUDAStream());
  c10::cuda::device_synchronize();
}

// A graph's pool takes fresh memory, and while it records the allocator cannot hand back what it has cached. That
// includes the pools of all released graphs, so without this a long run would end up with no room to record.
void makeRoom() {
  const auto [free, total] = at::accelerator::getMemoryInfo(c10::cuda::current_device());
  if (free < total / 8) c10::cuda::CUDACachingAllocator::emptyCache();
}

double beginCapture(Call call) {
  makeRoom();
  auto graph = std::make_unique<at::cuda::CUDAGraph>();
  // Only this thread's calls are checked, since NCCL's watchdog queries events meanwhile.
  const auto pool = call[0].IsUndefined() ? at::cuda::graph_pool_handle() : state.graphs.at(toInteger(call[0]))->pool();
  state.recordingPool = pool;
  graph->capture_begin(pool, cudaStreamCaptureModeThreadLocal);
  state.graphs.emplace(state.next, std::move(graph));
  return state.next++;
}

// A failed capture leaves the allocator and the random generator believing that it goes on, and the plain path needs
// both. Later versions of libtorch reset the allocator themselves. An empty capture resets the generator.
void abandonCapture() {
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR == 11
  try {
    c10::cuda::CUDACachingAllocator::endAllocateToPool(c10::cuda::current_device(), state.recordingPool);
  } catch (const c10::Error&) {
    // The capture had already ended the allocator's recording.
  }
#endif
  at::cuda::CUDAGraph empty;
  empty.capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal);
  empty.capture_end();
}

void endCapture(Call call) {
  try {
    state.graphs.at(toInteger(call[0]))->capture_end();
  } catch (const c10::Error&) {
    abandonCapture();
    throw;
  }
}

Napi::Object init(Napi::Env env, Napi::Object exports) {
  define(exports, "useSideStream", useSideStream);
  define(exports, "beginCapture", beginCapture);
  define(exports, "endCapture", endCapture);
  define(exports, "replay", [](Call c) { state.graphs.at(toInteger(c[0]))->replay(); });
  define(exports, "release", [](Call c) { state.graphs.erase(toInteger(c[0])); });
  return exports;
}

}  // namespace
}  // namespace bridge

static Napi::Object init(Napi::Env env, Napi::Object exports) { return bridge::init(env, exports); }
NODE_API_MODULE(grpo_ma_graphs, init)
