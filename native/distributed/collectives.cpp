// The Node-API module for several ranks: c10d's TCPStore, Gloo and NCCL. src/engine/distributed/collectives.ts declares it.
// Nothing here waits for another rank. A call that would returns a poll, a function that gives undefined until the
// work is done, so that JavaScript decides how long to wait and can walk away from a peer that hangs.
#include "gloo.h"

#include <c10/core/DeviceGuard.h>
#include <napi.h>
#include <netdb.h>
#include <sys/socket.h>
#include <torch/library.h>
#include <unistd.h>

#include <cstring>
#include <future>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "../bridge/platform.h"
#include "../bridge/values.h"

namespace bridge {
namespace {

using c10::intrusive_ptr;
using c10::make_intrusive;

// Heartbeats decide when to give up, so c10d's own limit is as long as 32 bits of milliseconds allow.
constexpr std::chrono::hours NEVER{24 * 20};

struct State {
  intrusive_ptr<c10d::Store> store;
  intrusive_ptr<c10d::Backend> gloo, nccl;
  intrusive_ptr<c10d::Work> sum;
};

// The state is never destroyed: a group's destructor waits for its work, which would keep the process from exiting.
State& state = *new State;

template <class T>
intrusive_ptr<T> joined(const intrusive_ptr<T>& part) {
  TORCH_CHECK(part, "the ranks have not been joined");
  return part;
}

// Runs `work` on a thread of its own, since Node waits for its thread pool at exit, and `finish` in the poll.
template <class Work, class Finish>
Napi::Function inBackground(Napi::Env env, Work work, Finish finish) {
  std::packaged_task<decltype(work())()> task(std::move(work));
  const auto result = task.get_future().share();
  std::thread(std::move(task)).detach();
  return function(env, [=](Call call) -> Napi::Value {
    if (result.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return call.Env().Undefined();
    return Napi::Value::From(call.Env(), finish(call.Env(), result.get()));
  });
}

template <class T, class Work>
Napi::Function fillInBackground(Napi::Env env, intrusive_ptr<T>& part, Work work) {
  return inBackground(env, std::move(work), [&part](Napi::Env, const auto& made) { return bool(part = made); });
}

// Throws what the work threw. On a GPU, wait() puts the current stream behind the work.
bool isDone(c10d::Work& work) { return work.isCompleted() && work.wait(); }

// Given no socket, the store would listen on every interface.
int listenOn(const std::string& address, uint16_t port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  TORCH_CHECK(getaddrinfo(address.c_str(), std::to_string(port).c_str(), &hints, &found) == 0, address, " is no address");
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owned(found, freeaddrinfo);
  const int on = 1, file = platform::privateSocket(found->ai_family);
  if (file >= 0 && setsockopt(file, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
      bind(file, found->ai_addr, found->ai_addrlen) == 0 && listen(file, SOMAXCONN) == 0) {
    return file;
  }
  const std::string why = std::strerror(errno);
  if (file >= 0) close(file);
  TORCH_CHECK(false, "cannot listen on ", address, ": ", why);
}

Napi::Value openStore(Call call) {
  c10d::TCPStoreOptions options{.port = uint16_t(toInteger(call[1])), .isServer = toBoolean(call[2]), .waitWorkers = false};
  options.timeout = std::chrono::milliseconds(toInteger(call[3]));
  if (call[4].IsString()) options.masterListenFd = listenOn(toString(call[4]), options.port);
  else if (!call[4].IsUndefined()) options.masterListenFd = toInteger(call[4]);
  return fillInBackground(call.Env(), state.store, [options, host = toString(call[0])] {
    return make_intrusive<c10d::TCPStore>(host, options);
  });
}

Napi::Value exchange(Call call) {
  const auto work = [store = joined(state.store), key = toString(call[0]), value = toString(call[1]),
                     keys = toVector(call[2], toString)] {
    store->set(key, value);
    // Reading a missing key would wait for it. Appending nothing makes it empty.
    if (!store->check(keys)) {
      for (const auto& other : keys) store->append(other, {});
    }
    return store->multiGet(keys);
  };
  return inBackground(call.Env(), work, [](Napi::Env env, const auto& values) {
    auto texts = Napi::Array::New(env);
    for (const auto& value : values) texts[texts.Length()] = std::string(value.begin(), value.end());
    return texts;
  });
}

// A group gets its own connection, since the heartbeats go on while it waits for a key.
intrusive_ptr<c10d::Store> storeOfGroup(const intrusive_ptr<c10d::Store>& store, const std::string& name) {
  return make_intrusive<c10d::PrefixStore>(name, store->clone());
}

Napi::Value joinGloo(Call call) {
  const int64_t rank = toInteger(call[1]), size = toInteger(call[2]);
  TORCH_CHECK(rank >= 0 && rank < size && size <= 65536, "no such rank");
  const auto address = call[3].IsUndefined() ? std::nullopt : std::optional(toString(call[3]));
  return fillInBackground(call.Env(), state.gloo, [=, store = joined(state.store), name = toString(call[0])] {
    using Gloo = c10d::ProcessGroupGloo;
    const auto options = address ? Gloo::Options::create(NEVER) : Gloo::Options::create_default(NEVER);
    if (address) options->devices.push_back(Gloo::createDeviceForHostname(*address));
    return make_intrusive<Gloo>(storeOfGroup(store, name), rank, size, options);
  });
}

#ifdef USE_C10D_NCCL
Napi::Value joinNccl(Call call) {
  const int rank = joined(state.gloo)->getRank(), size = state.gloo->getSize();
  const c10::Device device(toString(call[1]));
  return fillInBackground(call.Env(), state.nccl, [=, store = joined(state.store), name = toString(call[0])] {
    const auto options = c10d::ProcessGroupNCCL::Options::create();
    options->timeout = NEVER;
    const auto group = make_intrusive<c10d::ProcessGroupNCCL>(storeOfGroup(store, name), rank, size, options);
    // The first collective connects the GPUs and blocks while it does, so it runs here.
    const c10::DeviceGuard guard(device);
    std::vector<at::Tensor> first{at::zeros({1}, at::TensorOptions(device))};
    group->allreduce(first)->wait();
    first[0].cpu();
    return group;
  });
}
#endif

Napi::Value gather(Call call) {
  const auto group = joined(state.gloo);
  const std::span<const char> bytes = toSpan(call[0]);
  TORCH_CHECK(!bytes.empty(), "there is nothing to gather");
  std::vector<at::Tensor> mine{at::empty({int64_t(bytes.size())}, at::kByte)};
  std::memcpy(mine[0].data_ptr(), bytes.data(), bytes.size());
  std::vector<std::vector<at::Tensor>> all{at::empty({group->getSize(), mine[0].numel()}, at::kByte).unbind()};
  const auto work = group->allgather(all, mine);
  // The poll lives until it is collected, which is too long for large parts.
  const auto pending = std::make_shared<std::pair<intrusive_ptr<c10d::Work>, std::vector<at::Tensor>>>(work, all[0]);
  return function(call.Env(), [pending](Call poll) -> Napi::Value {
    if (!pending->first || !isDone(*pending->first)) return poll.Env().Undefined();
    auto parts = Napi::Array::New(poll.Env());
    for (const auto& part : std::exchange(*pending, {}).second) {
      parts[parts.Length()] = Napi::Buffer<uint8_t>::Copy(poll.Env(), part.const_data_ptr<uint8_t>(), part.numel());
    }
    return parts;
  });
}

// This function is registered as an operator, because only the bridge can turn a handle into a tensor.
void startSum(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.is_contiguous(), "expected a contiguous tensor");
  std::vector<at::Tensor> tensors{tensor};
  state.sum = joined(tensor.is_cuda() ? state.nccl : state.gloo)->allreduce(tensors);
}

Napi::Value pollSum(Call call) {
  if (!isDone(*joined(state.sum))) return call.Env().Undefined();
  state.sum.reset();
  return Napi::Boolean::New(call.Env(), true);
}

void leave(Call call) {
  if (!toBoolean(call[0])) {
    state.gloo.release();
    state.nccl.release();
  }
  if (state.nccl) state.nccl->abort();
  state = {.store = state.store};
}

Napi::Object init(Napi::Env env, Napi::Object exports) {
  // c10d logs a stack trace for each lost connection, beside the exception that we report.
  if (!std::getenv("TORCH_CPP_LOG_LEVEL")) FLAGS_caffe2_log_level = c10::GLOG_FATAL;
  define(exports, "openStore", openStore);
  define(exports, "exchange", exchange);
  define(exports, "joinGloo", joinGloo);
#ifdef USE_C10D_NCCL
  define(exports, "joinNccl", joinNccl);
#endif
  define(exports, "gather", gather);
  define(exports, "pollSum", pollSum);
  define(exports, "leave", leave);
  return exports;
}

}  // namespace
}  // namespace bridge

TORCH_LIBRARY(grpo_ma_ranks, m) { m.def("start_sum", bridge::startSum); }

static Napi::Object init(Napi::Env env, Napi::Object exports) { return bridge::init(env, exports); }
NODE_API_MODULE(grpo_ma_ranks, init)
