// Chooses among the instruction sets that Highway compiled the loops for, by asking the CPU itself.
// Merely loading libhwy.so 1.0 costs 6 ms, as it calibrates a timer, and GCC's
// __builtin_cpu_supports finds no features on Hygon's and Centaur's CPUs.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/dispatch.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <reel/detail/fail.h>

#include "cpu/simd/table.h"

namespace reel::detail::host::HWY_NAMESPACE {

void add_elementwise(SimdTable& table);
void add_products(SimdTable& table);
void add_vector_products(SimdTable& table);
void add_reductions(SimdTable& table);
void add_fused(SimdTable& table);
void add_images(SimdTable& table);
void add_sequences(SimdTable& table);
void add_winograd(SimdTable& table);
void add_fourier(SimdTable& table);
void add_sampling(SimdTable& table);

constexpr size_t vector_bytes = MaxLanes(hwy::HWY_NAMESPACE::ScalableTag<uint8_t>());

const SimdTable& table() {
  static const SimdTable filled = [] {
    SimdTable table = HWY_TARGET == HWY_STATIC_TARGET ? SimdTable() : baseline_table();
    table.vector_bytes = vector_bytes;
    for (const auto add :
         {add_elementwise, add_products, add_vector_products, add_reductions, add_fused, add_images,
          add_sequences, add_winograd, add_fourier, add_sampling})
      add(table);
    return table;
  }();
  return filled;
}

}  // namespace reel::detail::host::HWY_NAMESPACE

#if HWY_ONCE
#if HWY_ARCH_X86_64 && HWY_COMPILER_MSVC
#include <intrin.h>
#elif HWY_ARCH_X86_64
#include <cpuid.h>
#endif

namespace reel::detail::host {
namespace {

struct Target {
  const char* name;
  const SimdTable& (*table)();
};

#if HWY_ARCH_X86_64
/// The bits of the features, each in its own word of its leaf.
namespace feature {
constexpr unsigned sse3 = 1U << 0, ssse3 = 1U << 9, fma = 1U << 12, sse4_1 = 1U << 19,
                   sse4_2 = 1U << 20, movbe = 1U << 22, popcnt = 1U << 23, osxsave = 1U << 27,
                   avx = 1U << 28, f16c = 1U << 29;
constexpr unsigned bmi = 1U << 3, avx2 = 1U << 5, bmi2 = 1U << 8, avx512f = 1U << 16,
                   avx512dq = 1U << 17, avx512cd = 1U << 28, avx512bw = 1U << 30,
                   avx512vl = 1U << 31;
constexpr unsigned lzcnt = 1U << 5, avx512bf16 = 1U << 5;
}  // namespace feature

struct CpuidLeaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;  // stay 0 if the CPU has no such leaf

  explicit CpuidLeaf(unsigned number, unsigned part = 0) {
#if HWY_COMPILER_MSVC
    int words[4];
    __cpuid(words, static_cast<int>(number & 0x80000000));
    if (static_cast<unsigned>(words[0]) < number) return;
    __cpuidex(words, static_cast<int>(number), static_cast<int>(part));
    eax = words[0], ebx = words[1], ecx = words[2], edx = words[3];
#else
    __get_cpuid_count(number, part, &eax, &ebx, &ecx, &edx);
#endif
  }
};

/// Which registers the operating system saves when it switches threads: XCR0.
unsigned saved_registers() {
#if HWY_COMPILER_MSVC
  return static_cast<unsigned>(_xgetbv(0));
#else
  unsigned low = 0, high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
#endif
}

/// The N of x86-64-vN, by the vector and bit instructions that each level adds.
int x86_level() {
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  constexpr unsigned ymm_registers = 0x06, zmm_registers = 0xE6;
  const CpuidLeaf basic(1), structured(7), extended(0x80000001);
  if (!has(basic.ecx,
           feature::sse3 | feature::ssse3 | feature::sse4_1 | feature::sse4_2 | feature::popcnt))
    return 1;
  if (!has(basic.ecx,
           feature::avx | feature::fma | feature::f16c | feature::movbe | feature::osxsave) ||
      !has(structured.ebx, feature::avx2 | feature::bmi | feature::bmi2) ||
      !has(extended.ecx, feature::lzcnt) || !has(saved_registers(), ymm_registers)) {
    return 2;
  }
  const unsigned avx512 = feature::avx512f | feature::avx512bw | feature::avx512cd |
                          feature::avx512dq | feature::avx512vl;
  return has(structured.ebx, avx512) && has(saved_registers(), zmm_registers) ? 4 : 3;
}
#endif

std::vector<Target> usable_targets() {
  std::vector<Target> targets;
#if HWY_ARCH_X86_64
  const int level = x86_level();
  const auto offer = [&](bool supported, Target target) {
    if (supported && target.table) targets.push_back(target);
  };
  offer(level >= 4, {"avx512", HWY_CHOOSE_AVX3(table)});
  offer(level >= 3, {"avx2", HWY_CHOOSE_AVX2(table)});
  offer(level >= 2, {"sse4", HWY_CHOOSE_SSE4(table)});
#endif
  targets.push_back({"baseline", baseline_table});
  return targets;
}

}  // namespace

const SimdTable& baseline_table() { return HWY_STATIC_DISPATCH(table)(); }

bool has_bf16_products() {
#if HWY_ARCH_X86_64
  return CpuidLeaf(7).eax >= 1 && (CpuidLeaf(7, 1).eax & feature::avx512bf16) != 0;
#else
  return false;
#endif
}

const SimdTable& choose_table() {
  const SimdTable& best = usable_targets().front().table();
  active_table = &best;
  return best;
}

std::vector<std::string> supported_targets() {
  std::vector<std::string> names;
  for (const Target& target : usable_targets()) names.emplace_back(target.name);
  return names;
}

void use_target(const std::string& name) {
  for (const Target& target : usable_targets()) {
    if (target.name != name) continue;
    active_table = &target.table();
    return;
  }
  fail("use_target", "this CPU or build has no target named ", name);
}

}  // namespace reel::detail::host
#endif
