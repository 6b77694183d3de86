// Chooses among the instruction sets that Highway compiled the loops for. The compiler's own CPU
// test does the choosing: merely loading libhwy.so 1.0 costs 6 ms, as it calibrates a timer.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/dispatch.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <reel/detail/fail.h>

#include "cpu/simd/table.h"

namespace reel::detail::host::HWY_NAMESPACE {

void add_elementwise(SimdTable& table);
void add_products(SimdTable& table);
void add_reductions(SimdTable& table);
void add_fused(SimdTable& table);

const SimdTable& table() {
  static const SimdTable filled = [] {
    SimdTable table{};
    for (const auto add : {add_elementwise, add_products, add_reductions, add_fused}) add(table);
    return table;
  }();
  return filled;
}

}  // namespace reel::detail::host::HWY_NAMESPACE

#if HWY_ONCE
namespace reel::detail::host {
namespace {

struct Target {
  const char* name;
  const SimdTable& (*table)();
};

std::vector<Target> usable_targets() {
  std::vector<Target> targets;
#if HWY_ARCH_X86_64
  __builtin_cpu_init();
  const auto offer = [&](bool supported, Target target) {
    if (supported && target.table) targets.push_back(target);
  };
  offer(__builtin_cpu_supports("x86-64-v4"), {"avx512", HWY_CHOOSE_AVX3(table)});
  offer(__builtin_cpu_supports("x86-64-v3"), {"avx2", HWY_CHOOSE_AVX2(table)});
  offer(__builtin_cpu_supports("x86-64-v2"), {"sse4", HWY_CHOOSE_SSE4(table)});
#elif HWY_ARCH_ARM_A64
  static_assert(HWY_STATIC_TARGET == HWY_NEON, "the baseline is NEON");
#endif
  targets.push_back({"baseline", &HWY_STATIC_DISPATCH(table)});
  return targets;
}

}  // namespace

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
