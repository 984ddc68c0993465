// Tensor handles, JavaScript values converted to what an operator's schema asks for, and functions for JavaScript.
#pragma once
#include <ATen/Parallel.h>
#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>
#include <napi.h>

#include <cmath>
#include <span>
#include <unordered_map>

namespace bridge {

// Handles are never reused, so a freed one can always be told from a live one.
class Handles {
  std::unordered_map<int64_t, at::Tensor> tensors;
  int64_t next = 1;

 public:
  double add(at::Tensor tensor) {
    // A view or an empty tensor can have any shape at no cost, but libtorch's index arithmetic would overflow on it.
    double extent = 1;
    for (const int64_t size : tensor.sizes()) extent *= std::max<int64_t>(size, 1);
    TORCH_CHECK(tensor.dim() <= 16 && extent <= 0x1p40, "the shape ", tensor.sizes(), " is too large");
    tensors.emplace(next, std::move(tensor));
    return next++;
  }
  void remove(int64_t handle) { tensors.erase(handle); }
  size_t size() const { return tensors.size(); }

  at::Tensor get(Napi::Value value) const {
    TORCH_CHECK(value.IsObject(), "expected a tensor");
    const Napi::Value handle = value.As<Napi::Object>().Get("handle");
    TORCH_CHECK(handle.IsNumber(), "expected a tensor");
    const auto found = tensors.find(handle.As<Napi::Number>().Int64Value());
    TORCH_CHECK(found != tensors.end(), "use after free: the tensor's scope or owner has released it");
    return found->second;
  }
};

inline double toNumber(Napi::Value value) {
  TORCH_CHECK(value.IsNumber(), "expected a number");
  return value.As<Napi::Number>().DoubleValue();
}

inline bool isInteger(double number) { return number == std::trunc(number) && std::abs(number) <= 0x1p53; }

inline int64_t toInteger(Napi::Value value) {
  const double number = toNumber(value);
  TORCH_CHECK(isInteger(number), "expected a whole number");
  return number;
}

inline bool toBoolean(Napi::Value value) {
  TORCH_CHECK(value.IsBoolean(), "expected true or false");
  return value.As<Napi::Boolean>();
}

inline std::string toString(Napi::Value value) {
  TORCH_CHECK(value.IsString(), "expected a string");
  return value.As<Napi::String>();
}

// Returns the bytes of a typed array, which are valid until JavaScript next runs.
inline std::span<const char> toSpan(Napi::Value value) {
  TORCH_CHECK(value.IsTypedArray(), "expected a typed array");
  void* data = nullptr;
  napi_get_typedarray_info(value.Env(), value, nullptr, nullptr, &data, nullptr, nullptr);
  return {static_cast<const char*>(data), value.As<Napi::TypedArray>().ByteLength()};
}

template <class Convert>
auto toVector(Napi::Value value, Convert convert) {
  TORCH_CHECK(value.IsArray(), "expected an array");
  const auto array = value.As<Napi::Array>();
  std::vector<decltype(convert(value))> items;
  for (uint32_t i = 0, length = array.Length(); i < length; i++) items.push_back(convert(array.Get(i)));
  return items;
}

inline constexpr std::pair<const char*, at::ScalarType> DTYPES[] = {
    {"float32", at::kFloat}, {"float64", at::kDouble}, {"float16", at::kHalf}, {"bfloat16", at::kBFloat16},
    {"int32", at::kInt},     {"int64", at::kLong},     {"bool", at::kBool},    {"uint8", at::kByte},
    {"int8", at::kChar},     {"float8_e4m3fn", at::kFloat8_e4m3fn}};

inline at::ScalarType toDType(Napi::Value value) {
  const std::string wanted = toString(value);
  for (const auto& [name, type] : DTYPES) {
    if (wanted == name) return type;
  }
  TORCH_CHECK(false, "unknown dtype ", wanted);
}

inline const char* dtypeName(at::ScalarType wanted) {
  for (const auto& [name, type] : DTYPES) {
    if (wanted == type) return name;
  }
  TORCH_CHECK(false, "unsupported dtype ", wanted);
}

inline c10::Device toDevice(Napi::Value value) {
  const c10::Device device(toString(value));
  TORCH_CHECK(device.is_cpu() || device.is_cuda(), "unknown device ", device);
  return device;
}

inline c10::IValue toArgument(const Handles& handles, Napi::Value value, const c10::TypePtr& type) {
  using Kind = c10::TypeKind;
  switch (type->kind()) {
    case Kind::OptionalType:
      if (value.IsNull() || value.IsUndefined()) return {};
      return toArgument(handles, value, type->containedType(0));
    case Kind::TensorType: return handles.get(value);
    case Kind::IntType:
    case Kind::SymIntType: return toInteger(value);
    case Kind::FloatType: return toNumber(value);
    case Kind::BoolType: return toBoolean(value);
    case Kind::StringType: return toString(value);
    case Kind::ScalarTypeType: return toDType(value);
    case Kind::DeviceObjType: return toDevice(value);
    case Kind::NumberType: {
      const double number = toNumber(value);
      return isInteger(number) ? c10::IValue(int64_t(number)) : c10::IValue(number);
    }
    case Kind::ListType: {
      const Kind item = type->containedType(0)->kind();
      if (item == Kind::TensorType) return toVector(value, [&](Napi::Value v) { return handles.get(v); });
      if (item == Kind::IntType || item == Kind::SymIntType) return toVector(value, toInteger);
      break;
    }
    default: break;
  }
  TORCH_CHECK(false, "the bridge cannot pass a ", type->str());
}

using Call = const Napi::CallbackInfo&;

// Wraps a function so that its result becomes a JavaScript value and its exceptions JavaScript errors.
template <class Body>
Napi::Function function(Napi::Env env, Body body, const char* name = nullptr) {
  return Napi::Function::New(env, [body](Call call) -> Napi::Value {
    try {
      at::internal::lazy_init_num_threads();
      if constexpr (std::is_void_v<decltype(body(call))>) return body(call), call.Env().Undefined();
      else return Napi::Value::From(call.Env(), body(call));
    } catch (const Napi::Error&) {
      throw;
    } catch (const c10::Error& error) {
      throw Napi::Error::New(call.Env(), error.what_without_backtrace());
    } catch (const std::exception& error) {
      throw Napi::Error::New(call.Env(), error.what());
    }
  }, name);
}

template <class Body>
void define(Napi::Object exports, const char* name, Body body) {
  exports[name] = function(exports.Env(), body, name);
}

}  // namespace bridge
