// Puts the bodies of steps together into kernels, and has NVRTC compile those.
#include "codegen/gpu_source.h"

#include "codegen/gpu_bodies.h"
#include "core/counters.h"
#include "core/gpu.h"
#include "kernels/gpu_teams.h"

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
template <int N> struct Addresses { void* at[N]; };
#define REEL_FN __device__ inline
#define REEL_KERNEL(name, n) extern "C" __global__ void __launch_bounds__(256) \
  name(const __grid_constant__ Addresses<n> p, int64_t threads)
#define REEL_BODY(name) __device__ __forceinline__ void \
  name(void* const* p, int64_t threads, unsigned block, unsigned blocks)
#define REEL_EACH(Index, t) \
  for (Index t = Index(block) * 256 + threadIdx.x; t < Index(threads); t += Index(blocks) * 256)
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Bundle {
  T items[N];
  static __device__ bool is_whole(const T* at, int64_t left) {
    return N == 1 || (left >= N && (unsigned long long)at % alignof(Bundle) == 0);
  }
  __device__ void load(const T* from, int64_t left) {
    if (is_whole(from, left)) {
      *this = *(const Bundle*)from;
    } else {
      #pragma unroll
      for (int k = 0; k < N; ++k) items[k] = from[k < left ? k : 0];
    }
  }
  __device__ void store(T* to, int64_t left) const {
    if (is_whole(to, left)) {
      *(Bundle*)to = *this;
    } else {
      #pragma unroll
      for (int k = 0; k < N; ++k) if (k < left) to[k] = items[k];
    }
  }
};
template <int Size, class T> __device__ T team_total(T total) {
  const unsigned lanes = Size >= 32 ? ~0U : ((1U << Size % 32) - 1) << threadIdx.x % 32 / Size * Size;
  for (int distance = (Size < 32 ? Size : 32) / 2; distance > 0; distance /= 2)
    total += __shfl_xor_sync(lanes, total, distance);
  if constexpr (Size > 32) {
    __shared__ T of_warps[Size / 32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = total;
    __syncthreads();
    total = of_warps[0];
    for (int warp = 1; warp < Size / 32; ++warp) total += of_warps[warp];
  }
  return total;
}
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

static_assert(block_size == 256, "the prelude spells it out");

}  // namespace

GpuLibrary::~GpuLibrary() {
  if (handle_) loaded_gpu_module().free_library(device_, handle_);
}

std::string GpuLibrary::function_of(const std::string& body) {
  const auto [found, is_new] = bodies_.emplace(body, bodies_.size());
  if (is_new) source_ += join("REEL_BODY(body", found->second, ") {\n", body, "}\n");
  return join("body", found->second);
}

// Each track has a range of blocks. A lone step takes its size at run time, so that a flat chain is
// the same kernel at every size.
GpuLibrary::Kernel GpuLibrary::add(const Plan& plan, std::span<const PlanStep> steps,
                                   std::vector<BufferView>& operands) {
  constexpr int64_t most_blocks = 1 << 20;
  std::string text;
  int64_t threads = 0, first_block = 0, end_block = 0;
  for (size_t k = 0; k < steps.size(); ++k) {
    const GpuBody body = gpu_body_of(plan, steps[k]);
    const std::string call = join(function_of(body.text), "(p.at + ", operands.size(), ", ");
    operands.insert(operands.end(), body.operands.begin(), body.operands.end());
    if (steps.size() == 1) {
      text = join("  {\n    ", call, "threads, blockIdx.x, gridDim.x);\n");
      threads = body.threads;
      break;
    }
    if (k > 0 && steps[k].track == steps[k - 1].track) {
      text += "    __syncthreads();\n";
    } else {
      first_block = end_block;
      end_block += std::min(ceil_div(body.threads, block_size), most_blocks / std::ssize(steps));
      text += join(k > 0 ? "  } else" : " ", " if (blockIdx.x < ", end_block, ") {\n");
      threads = end_block * block_size;
    }
    text += join("    ", call, body.threads, ", blockIdx.x - ", first_block, ", ",
                 end_block - first_block, ");\n");
  }
  const auto [found, is_new] = numbers_.emplace(text, numbers_.size());
  if (is_new)
    source_ +=
        join("REEL_KERNEL(k", found->second, ", ", operands.size(), ") {\n", text, "  }\n}\n");
  return {found->second, threads};
}

void GpuLibrary::compile(int device) {
  if (numbers_.empty()) return;
  device_ = device;
  bodies_.clear();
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
