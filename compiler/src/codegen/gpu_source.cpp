// Writes the routine of a chain as CUDA source for NVRTC.
//
// Each instruction becomes one line, such as `const float v2 = f::sub(v0, v1);`, in a loop in which
// each thread takes an element, or a piece of a reduction.
#include "codegen/gpu_source.h"
#include "core/counters.h"
#include "core/gpu.h"
#include "kernels/reducers.h"

namespace reel::detail::compiler {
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
  explicit Writer(const Routine& chain) : chain_(chain) {
    for (size_t at = 0; at < chain.instructions.size(); ++at) write(chain.instructions[at], at);
    // Offsets in 32 bits spare the kernel slow divisions.
    const char* index = chain.count < INT32_MAX ? "unsigned" : "int64_t";
    const auto [rows, columns, pieces] = chain.folding;
    threads = rows == 0 ? chain.count : chain.count / rows * pieces;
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
    return join("((", type_of(chain_.operands[operand].view.dtype), "*)p[", operand, "])[", offset,
                "]");
  }

  static std::string number(DType dtype, int64_t bits) {
    return join("f::from_bits<", type_of(dtype), ">(", std::to_string(static_cast<uint64_t>(bits)),
                "ULL)");
  }

  [[nodiscard]] std::string loaded(int operand) const {
    const Loops<1>& access = chain_.operands[operand].access;
    // The outermost level needs no remainder, so a flat chain is the same at every size.
    std::string offset = "0";
    for (int64_t level = access.depth - 1, inner = 1; level >= 0; inner *= access.sizes[level--]) {
      offset += join(" + int64_t(i / ", inner, level > 0 ? join(" % ", access.sizes[level]) : "",
                     ") * ", access.strides[0][level]);
    }
    return element(operand, offset);
  }

  static std::string applied(const Routine::Instruction& each) {
    std::string call = join("f::", about(each.prim).name);
    if (each.prim == Prim::convert)
      call += join("<", each.dtype == boolean ? "bool" : type_of(each.dtype), ">");
    for (const char* before = "(v"; const int input : each.used_inputs())
      call += join(std::exchange(before, ", v"), input);
    return call + ")";
  }

  void write(const Routine::Instruction& each, size_t value) {
    using enum Routine::Kind;
    if (each.kind == fold) return write_fold(each);
    if (each.kind == store) {
      each_ += join("      ", element(each.operand, "i"), " = v", each.inputs[0], ";\n");
      return;
    }
    each_ += join("      const ", type_of(each.dtype), " v", value, " = ",
                  each.kind == constant ? number(each.dtype, each.number)
                  : each.kind == load   ? loaded(each.operand)
                                        : applied(each),
                  ";\n");
  }

  void write_fold(const Routine::Instruction& fold) {
    const ReducerFacts facts = facts_of(fold.reducer);
    const char* const type = type_of(total_dtype(fold.reducer, fold.dtype));
    const std::string total = join("total", fold.operand),
                      x = join(type, "(v", fold.inputs[0], ")");
    std::string next = join("f::", about(facts.combiner).name, "(", total, ", ", x,
                            facts.is_norm ? " * " + x : "", ")"),
                result = total;
    // An extreme starts from its first term, since the identity of integers depends on their dtype.
    if (!facts.totals_in_f64) next = join("row < ", chain_.folding.pieces, " ? ", x, " : ", next);
    if (facts.combiner == Prim::add && is_floating(fold.dtype))
      result += " * " + number(f64, fold.number);
    before_ +=
        join("    ", type, " ", total, " = ", facts.totals_in_f64 ? facts.identity : 0, ";\n");
    each_ += join("      ", total, " = ", next, ";\n");
    after_ += join("    ", element(fold.operand, "t"), " = ",
                   facts.is_norm ? join("std::sqrt(", result, ")") : result, ";\n");
  }

  const Routine& chain_;
  std::string before_, each_, after_;
};

}  // namespace

GpuLibrary::~GpuLibrary() {
  if (handle_) loaded_gpu_module().free_library(device_, handle_);
}

GpuLibrary::Kernel GpuLibrary::add(const Routine& chain) {
  const Writer writer(chain);
  const auto [found, is_new] = numbers_.emplace(writer.body, numbers_.size());
  if (is_new) {
    source_ += join("REEL_KERNEL(k", found->second, ", ", chain.operands.size(), ") {\n",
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

}  // namespace reel::detail::compiler
