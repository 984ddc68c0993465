// The Node-API module for CUDA graphs. src/runtime/cuda.ts declares it.
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include "../bridge/values.h"

namespace bridge {
namespace {

struct State {
  std::unordered_map<int64_t, std::unique_ptr<at::cuda::CUDAGraph>> graphs;
  int64_t next = 0;
  std::optional<c10::cuda::CUDAStream> side;
};

// Never destroyed: at exit CUDA may have gone before it.
State& state = *new State;

// The default stream cannot record. Waiting for the device at each switch orders the two streams' work and memory.
void useSideStream(Call call) {
  if (!state.side) state.side = c10::cuda::getStreamFromPool();
  c10::cuda::setCurrentCUDAStream(toBoolean(call[0]) ? *state.side : c10::cuda::getDefaultCUDAStream());
  c10::cuda::device_synchronize();
}

double beginCapture(Call call) {
  auto graph = std::make_unique<at::cuda::CUDAGraph>();
  // Only this thread's calls are checked, since NCCL's watchdog queries events meanwhile.
  const auto pool = call[0].IsUndefined() ? at::cuda::graph_pool_handle() : state.graphs.at(toInteger(call[0]))->pool();
  graph->capture_begin(pool, cudaStreamCaptureModeThreadLocal);
  state.graphs.emplace(state.next, std::move(graph));
  return state.next++;
}

Napi::Object init(Napi::Env env, Napi::Object exports) {
  define(exports, "useSideStream", useSideStream);
  define(exports, "beginCapture", beginCapture);
  define(exports, "endCapture", [](Call c) { state.graphs.at(toInteger(c[0]))->capture_end(); });
  define(exports, "replay", [](Call c) { state.graphs.at(toInteger(c[0]))->replay(); });
  define(exports, "release", [](Call c) { state.graphs.erase(toInteger(c[0])); });
  return exports;
}

}  // namespace
}  // namespace bridge

static Napi::Object init(Napi::Env env, Napi::Object exports) { return bridge::init(env, exports); }
NODE_API_MODULE(grpo_ma_graphs, init)
