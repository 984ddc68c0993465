// The Node-API module: libtorch's operators by name, tensors as bytes, and autograd. It knows no model.
// src/engine/tensor/bridge.ts declares what each function takes.
#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/autograd.h>

#include "guards.h"
#include "heap.h"
#include "platform.h"
#include "tape.h"
#include "values.h"

namespace bridge {
namespace {

struct State {
  Handles handles;
  std::vector<c10::OperatorHandle> operators;
  std::unordered_map<int64_t, Tape> tapes;
  int64_t nextTape = 0;
  Tape* recording = nullptr;
};

State& state(Call call) { return *call.Env().GetInstanceData<State>(); }
at::Tensor tensor(Call call, size_t index) { return state(call).handles.get(call[index]); }
std::vector<at::Tensor> tensors(Call call, size_t index) {
  return toVector(call[index], [&](Napi::Value value) { return state(call).handles.get(value); });
}

template <class Items>
Napi::Array numbers(Napi::Env env, const Items& items) {
  auto array = Napi::Array::New(env, items.size());
  for (uint32_t i = 0; i < items.size(); i++) array[i] = double(items[i]);
  return array;
}

double findOperator(Call call) {
  const auto found = c10::Dispatcher::singleton().findSchema({toString(call[0]), toString(call[1])});
  if (!found) return -1;
  state(call).operators.push_back(*found);
  return state(call).operators.size() - 1;
}

Napi::Value callOperator(Call call) {
  State& s = state(call);
  const c10::OperatorHandle op = s.operators.at(toInteger(call[0]));
  const auto& arguments = op.schema().arguments();
  torch::jit::Stack stack;
  stack.reserve(arguments.size());
  try {
    TORCH_CHECK(call.Length() <= arguments.size() + 1, "too many arguments");
    for (const auto& argument : arguments) {
      const Napi::Value value = call[stack.size() + 1];
      if (value.IsUndefined() && argument.default_value()) stack.push_back(*argument.default_value());
      else stack.push_back(toArgument(s.handles, value, argument.real_type()));
    }
  } catch (const c10::Error& error) {
    throw std::runtime_error(c10::str(op.schema(), ": ", error.what_without_backtrace()));
  }
  try {
    guard(op.schema().name(), stack);
    s.recording ? s.recording->call(op, stack) : op.callBoxed(stack);
  } catch (const c10::Error& error) {
    throw std::runtime_error(op.schema().name() + ": " + error.what_without_backtrace());
  }
  if (stack.size() == 1 && stack[0].isTensor()) {
    return Napi::Number::New(call.Env(), s.handles.add(std::move(stack[0]).toTensor()));
  }
  std::vector<double> results;
  for (const auto& result : stack) eachTensor(result, [&](const at::Tensor& item) { results.push_back(s.handles.add(item)); });
  return numbers(call.Env(), results);
}

double record(Call call) {
  State& s = state(call);
  TORCH_CHECK(call[1].IsFunction() && !s.recording, "expected a function, outside any recording");
  Tape tape(tensor(call, 0));
  s.recording = &tape;
  const auto stop = c10::make_scope_exit([&] { s.recording = nullptr; });
  if (!tape.finish(s.handles.get(call[1].As<Napi::Function>().Call({})))) return -1;
  s.tapes.emplace(s.nextTape, std::move(tape));
  return s.nextTape++;
}

// Every function but callOperator that computes, or that passes values to or from JavaScript, calls this.
void cannotBeReplayed(Call call) {
  if (Tape* tape = state(call).recording) tape->isFaithful = false;
}

double replay(Call call) {
  cannotBeReplayed(call);
  const at::Tensor input = tensor(call, 1);
  return state(call).handles.add(state(call).tapes.at(toInteger(call[0])).replay(input));
}

double fromBytes(Call call) {
  cannotBeReplayed(call);
  const auto shape = toVector(call[1], toInteger);
  const at::ScalarType type = toDType(call[2]);
  // The bytes are taken last, since reading the shape can run a getter that detaches the buffer.
  const std::span<const char> bytes = toSpan(call[0]);
  at::Tensor result = at::empty(shape, type);
  TORCH_CHECK(result.nbytes() == bytes.size(), bytes.size(), " bytes do not fill the shape ", result.sizes());
  if (!bytes.empty()) std::memcpy(result.data_ptr(), bytes.data(), bytes.size());
  return state(call).handles.add(std::move(result));
}

Napi::Value toBytes(Call call) {
  cannotBeReplayed(call);
  const at::Tensor given = tensor(call, 0);
  // V8 ends the process when it cannot make a buffer.
  TORCH_CHECK(given.nbytes() < 1u << 31, "a tensor of 2 GiB or more must be read in pieces");
  const at::Tensor source = given.detach().cpu().contiguous();
  auto buffer = Napi::ArrayBuffer::New(call.Env(), source.nbytes());
  if (source.nbytes() > 0) std::memcpy(buffer.Data(), source.const_data_ptr(), source.nbytes());
  return buffer;
}

void seed(Call call) {
  cannotBeReplayed(call);
  at::Generator generator = at::globalContext().defaultGenerator(toDevice(call[0]));
  const int64_t value = toInteger(call[1]);
  const std::lock_guard lock(generator.mutex());
  generator.set_current_seed(value);
}

int64_t cudaDevice(Call call) {
  const int64_t device = toInteger(call[0]);
  TORCH_CHECK(device >= 0 && device < at::detail::getCUDAHooks().deviceCount(), "no such CUDA device");
  at::globalContext().lazyInitDevice(at::kCUDA);
  return device;
}

// Calls a function of CUDA's driver that writes one int through its first argument.
template <class... Args>
int askDriver(const char* name, Args... args) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  TORCH_CHECK(driver, "the NVIDIA driver's library does not load (", dlerror(), "); in Docker, pass --gpus all");
  const auto ask = reinterpret_cast<int (*)(int*, Args...)>(dlsym(driver, name));
  int answer = 0;
  TORCH_CHECK(ask && ask(&answer, args...) == 0, "the NVIDIA driver refused ", name);
  return answer;
}

Napi::Value cudaVersions(Call call) {
  return numbers(call.Env(), std::array<long, 2>{askDriver("cuDriverGetVersion"), at::detail::getCUDAHooks().versionCUDART()});
}

double useCuda(Call call) {
  const int device = cudaDevice(call);
  at::accelerator::setDeviceIndex(device);
  // cuDNN's attention plans anew for each shape, and before 9.26 can give NaN gradients under a mask.
  at::globalContext().setSDPUseCuDNN(false);
  constexpr int MAJOR = 75, MINOR = 76;  // the compute capability's two values of CUdevice_attribute
  const int handle = askDriver("cuDeviceGet", device);
  return 10 * askDriver("cuDeviceGetAttribute", MAJOR, handle) + askDriver("cuDeviceGetAttribute", MINOR, handle);
}

Napi::Value cudaMemory(Call call) {
  const int64_t device = cudaDevice(call);
  const auto [free, total] = at::accelerator::getMemoryInfo(device);
  const auto stats = at::accelerator::getDeviceStats(device);
  const double unused = stats.reserved_bytes[0].current - stats.allocated_bytes[0].current;
  return numbers(call.Env(), std::array<double, 3>{double(total), double(stats.allocated_bytes[0].peak), free + unused});
}

bool hasCudaKernel(Call call) {
  const c10::OperatorHandle op = state(call).operators.at(toInteger(call[0]));
  return op.hasComputedKernelForDispatchKey(c10::DispatchKey::CUDA);
}

Napi::Object init(Napi::Env env, Napi::Object exports) {
  platform::keepFreedMemory();
  env.SetInstanceData(new State);
  define(exports, "findOperator", findOperator);
  define(exports, "callOperator", callOperator);
  define(exports, "record", record);
  define(exports, "replay", replay);
  define(exports, "releaseTape", [](Call c) { state(c).tapes.erase(toInteger(c[0])); });
  define(exports, "fromBytes", fromBytes);
  define(exports, "toBytes", toBytes);
  define(exports, "free", [](Call c) { for (int64_t handle : toVector(c[0], toInteger)) state(c).handles.remove(handle); });
  define(exports, "liveTensors", [](Call c) { return double(state(c).handles.size()); });
  define(exports, "releaseMemory", [](Call) { platform::releaseFreedMemory(); });
  define(exports, "setResidentLimit", [](Call c) { TrimmingAllocator::installed().setLimit(toInteger(c[0])); });
  define(exports, "shape", [](Call c) { return numbers(c.Env(), tensor(c, 0).sizes()); });
  define(exports, "dtype", [](Call c) { return dtypeName(tensor(c, 0).scalar_type()); });
  define(exports, "device", [](Call c) { return tensor(c, 0).device().str(); });
  define(exports, "requiresGrad", [](Call c) { return tensor(c, 0).requires_grad(); });
  define(exports, "trackGrad", [](Call c) { tensor(c, 0).requires_grad_(true); });
  define(exports, "grad", [](Call c) {
    const at::Tensor leaf = tensor(c, 0);
    if (!leaf.grad().defined()) leaf.mutable_grad() = leaf.detach().new_zeros(leaf.sizes());
    return state(c).handles.add(leaf.grad());
  });
  define(exports, "backward", [](Call c) {
    cannotBeReplayed(c);
    torch::autograd::backward(tensors(c, 0), tensors(c, 1));
  });
  define(exports, "setGradMode", [](Call c) {
    const bool before = at::GradMode::is_enabled();
    at::GradMode::set_enabled(toBoolean(c[0]));
    return before;
  });
  define(exports, "seed", seed);
  define(exports, "threads", [](Call) { return double(at::get_num_threads()); });
  define(exports, "setThreads", [](Call c) {
    const int64_t threads = toInteger(c[0]);
    TORCH_CHECK(threads >= 1 && threads <= 1024, "threads must be from 1 to 1024");
    at::set_num_threads(threads);
  });
  // The module's run path leads to the libtorch that it was built for.
  define(exports, "loadCuda", [](Call) { TORCH_CHECK(dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_GLOBAL), dlerror()); });
  define(exports, "cudaDevices", [](Call) { return double(at::detail::getCUDAHooks().deviceCount()); });
  define(exports, "cudaVersions", cudaVersions);
  define(exports, "useCuda", useCuda);
  define(exports, "hasCudaKernel", hasCudaKernel);
  define(exports, "cudaMemory", cudaMemory);
  return exports;
}

}  // namespace
}  // namespace bridge

static Napi::Object init(Napi::Env env, Napi::Object exports) { return bridge::init(env, exports); }
NODE_API_MODULE(grpo_ma, init)
