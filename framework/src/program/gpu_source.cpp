// Writes chains as CUDA source for NVRTC.
#include <bit>
#include <cstring>

#include "core/counters.h"
#include "core/gpu.h"
#include "program/gpu.h"

namespace reel::detail {
namespace {

#define REEL_ROW_TEXT(...) "X(" #__VA_ARGS__ ") "

// NVRTC has no headers, so what functions.inc takes from them is written out.
constexpr const char* prelude = R"(
typedef unsigned char uint8_t;
typedef int int32_t;
typedef long long int64_t;
#define INT64_MAX 0x7FFFFFFFFFFFFFFFLL
#define INT64_MIN (-INT64_MAX - 1)
#define std  // its math functions are global
template <class A, class B> constexpr bool is_same_v = false;
template <class A> constexpr bool is_same_v<A, A> = true;
template <class T> constexpr bool is_integral_v = !is_same_v<T, float> && !is_same_v<T, double>;
template <class T> constexpr bool is_signed_v = !is_same_v<T, uint8_t>;
template <int N> struct Addresses {
  void* at[N];
  __device__ void* operator[](int i) const { return at[i]; }
};
#define REEL_FN __device__ inline
#define REEL_KERNEL(name, n) extern "C" __global__ void name(const Addresses<n> p, int64_t threads)
#define REEL_EACH(Index, t) \
  for (Index t = Index(blockIdx.x) * blockDim.x + threadIdx.x; t < Index(threads); \
       t += Index(gridDim.x) * blockDim.x)
#define REEL_ELEMENTWISE_PRIMITIVES(X)
namespace special {
)"
#include "special_text.inc"
R"(
}
namespace f {
enum class Prim {};
#define REEL_FORMULA_PRIMITIVES(X) )" REEL_FORMULA_PRIMITIVES(REEL_ROW_TEXT) "\n"
#include "functions_text.inc"
                                R"(
template <class T, class Bits> REEL_FN T from_bits(Bits bits) {
  T value;
  memcpy(&value, &bits, sizeof value);
  return value;
}
}
)";

const char* type_of(DType dtype) {
  constexpr const char* names[] = {"uint8_t", "uint8_t", "int32_t", "int64_t", "float", "double"};
  return names[static_cast<size_t>(dtype)];
}

class Writer {
 public:
  Writer(const Plan& plan, const PlanStep& step, const ChainOperands& chain)
      : plan_(plan),
        chain_(chain),
        pieces_(step.folding.pieces),
        is_loaded_(chain.operands.size()) {
    // Offsets in 32 bits spare the kernel slow divisions.
    const char* index = step.count() < INT32_MAX ? "unsigned" : "int64_t";
    for (size_t at = 0; at < chain.members.size(); ++at) {
      const auto& [output, inputs] = chain.members[at];
      for (const int value : inputs) load(value);
      step.chain[at].prim == Prim::reduce ? fold(step.chain[at], output, inputs[0])
                                          : map(step.chain[at], output, inputs);
    }
    const auto [rows, columns, pieces] = step.folding;
    threads = rows == 0 ? step.count() : step.count() / rows * pieces;
    body = join("  REEL_EACH(", index, ", t) {\n");
    if (rows == 0) {
      body += join("    {\n      const ", index, " i = t;\n");
    } else {
      // A piece takes every `pieces`-th row, so that neighbouring threads read neighbours.
      body += join(before_, "    #pragma unroll 4\n    for (", index, " row = t / ", columns, " % ",
                   pieces, "; row < ", rows, "; row += ", pieces, ") {\n      const ", index,
                   " i = (t / ", columns * pieces, " * ", rows, " + row) * ", columns, " + t % ",
                   columns, ";\n");
    }
    body += join(each_, "    }\n", after_, "  }\n");
  }

  std::string body;
  int64_t threads;

 private:
  [[nodiscard]] std::string element(int operand, std::string_view offset) const {
    return join("((", type_of(chain_.operands[operand].place.dtype), "*)p[", operand, "])[", offset,
                "]");
  }

  void define(int value, DType dtype, const std::string& expression) {
    each_ += join("      const ", type_of(dtype), " v", value, " = ", expression, ";\n");
  }

  void load(int value) {
    if (value >= std::ssize(is_loaded_) || is_loaded_[value]) return;
    is_loaded_[value] = true;
    const auto& [place, access, is_written] = chain_.operands[value];
    if (place.device < 0) {  // a constant number: the others have been sent over
      int64_t bits = 0;
      std::memcpy(&bits, layout_of(plan_.buffers[place.buffer].constant).data,
                  size_of(place.dtype));
      return define(value, place.dtype,
                    join("f::from_bits<", type_of(place.dtype), ">(",
                         std::to_string(static_cast<uint64_t>(bits)), "ULL)"));
    }
    // The outermost level needs no remainder, so a flat chain is the same at every size.
    std::string offset = "0";
    for (int64_t level = access.depth - 1, inner = 1; level >= 0; inner *= access.sizes[level--]) {
      offset += join(" + int64_t(i / ", inner, level > 0 ? join(" % ", access.sizes[level]) : "",
                     ") * ", access.strides[0][level]);
    }
    define(value, place.dtype, element(value, offset));
  }

  void map(const PlanStep& member, int output, const std::vector<int>& inputs) {
    const DType dtype = member.outputs[0].dtype;
    std::string call = join("f::", about(member.prim).name);
    if (member.prim == Prim::convert)
      call += join("<", dtype == boolean ? "bool" : type_of(dtype), ">");
    for (size_t k = 0; k < inputs.size(); ++k) call += join(k == 0 ? "(v" : ", v", inputs[k]);
    define(output, dtype, call + ")");
    if (output >= std::ssize(is_loaded_)) return;
    is_loaded_[output] = true;
    each_ += join("      ", element(output, "i"), " = v", output, ";\n");
  }

  /// As kernels/reducers.h has them.
  void fold(const PlanStep& member, int output, int input) {
    const auto& [from, reducer, keepdim, axes, scale] = member.attributes.as<ReduceAttrs>();
    const DType dtype = member.inputs[0].dtype;
    const std::string total = join("total", output), x = join("v", input);
    std::string update, result = total;
    const bool is_extreme = reducer == Reducer::max || reducer == Reducer::min;
    const char* type = is_extreme || !is_floating(dtype) ? type_of(dtype) : "double";
    if (is_extreme) {
      update =
          join(" = row < ", pieces_, " ? ", x,
               " : f::", reducer == Reducer::max ? "maximum(" : "minimum(", total, ", ", x, ")");
    } else if (reducer == Reducer::norm) {
      update = join(" += double(", x, ") * ", x);
    } else {
      update = join(reducer == Reducer::sum ? " = f::add<" : " = f::mul<", type, ">(", total, ", ",
                    x, ")");
    }
    if ((reducer == Reducer::sum || reducer == Reducer::norm) && is_floating(dtype)) {
      result +=
          join(" * f::from_bits<double>(", std::to_string(std::bit_cast<uint64_t>(scale)), "ULL)");
    }
    if (reducer == Reducer::norm) result = join("std::sqrt(", result, ")");
    before_ += join("    ", type, " ", total, " = ", reducer == Reducer::prod ? 1 : 0, ";\n");
    each_ += join("      ", total, update, ";\n");
    after_ += join("    ", element(output, "t"), " = ", result, ";\n");
  }

  const Plan& plan_;
  const ChainOperands& chain_;
  int64_t pieces_;
  std::vector<bool> is_loaded_;
  std::string before_, each_, after_;
};

}  // namespace

GpuLibrary::~GpuLibrary() {
  if (handle_) loaded_gpu_module().free_library(device_, handle_);
}

GpuLibrary::Kernel GpuLibrary::add(const Plan& plan, const PlanStep& step,
                                   const ChainOperands& operands) {
  const Writer writer(plan, step, operands);
  const auto [found, is_new] = numbers_.emplace(writer.body, numbers_.size());
  if (is_new) {
    source_ += join("REEL_KERNEL(k", found->second, ", ", operands.operands.size(), ") {\n",
                    writer.body, "}\n");
  }
  return {found->second, writer.threads};
}

void GpuLibrary::compile(int device) {
  if (numbers_.empty()) return;
  device_ = device;
  const std::string source = prelude + std::exchange(source_, {});
  const auto count = static_cast<int>(std::exchange(numbers_, {}).size());
  check_gpu("compile", loaded_gpu_module().compile(device, source.c_str(), count, &handle_));
}

void GpuLibrary::launch(Kernel kernel, void* const* addresses) const {
  ++gpu_counts[device_].kernel_launches;
  check_gpu("compile", loaded_gpu_module().launch_compiled(device_, handle_, kernel.number,
                                                           kernel.threads, addresses));
}

}  // namespace reel::detail
