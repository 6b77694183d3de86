// What reel finds out about the machine: its share of the CPUs, and their instruction sets.
#include "core/cpu_quota.h"
#include "cpu/simd/table.h"
#include "support/helpers.h"

namespace reel::test {
namespace {

/// The quota on a machine that has only these files.
std::optional<int> quota_with(const std::map<std::string, std::string>& files) {
  const Scratch root;
  for (const auto& [name, text] : files) {
    create_directories((root / name).parent_path());
    save_bytes(root / name, text);
  }
  return detail::cpu_quota(root / "");
}

constexpr const char* version_2_mount =
    "25 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "35 25 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n";

TEST(CpuQuota, AContainersIsRoundedUp) {
  const auto quota = [](const char* limit) {
    return quota_with({{"proc/self/mountinfo", version_2_mount},
                       {"proc/self/cgroup", "0::/\n"},
                       {"sys/fs/cgroup/cpu.max", limit}});
  };
  EXPECT_EQ(quota("200000 100000\n"), 2);
  EXPECT_EQ(quota("250000 100000\n"), 3);
  EXPECT_EQ(quota("1000 100000\n"), 1);
  EXPECT_EQ(quota("max 100000\n"), std::nullopt);
  EXPECT_EQ(quota_with({}), std::nullopt);
}

TEST(CpuQuota, TheLeastOfNestedGroupsCounts) {
  EXPECT_EQ(quota_with({{"proc/self/mountinfo", version_2_mount},
                        {"proc/self/cgroup", "0::/pods/pod:1/job\n"},
                        {"sys/fs/cgroup/pods/cpu.max", "800000 100000\n"},
                        {"sys/fs/cgroup/pods/pod:1/cpu.max", "150000 50000\n"},
                        {"sys/fs/cgroup/pods/pod:1/job/cpu.max", "max 100000\n"},
                        {"sys/fs/cgroup/pods/other/cpu.max", "100000 100000\n"}}),
            3);
}

TEST(CpuQuota, Version1ShowsAContainerOnlyItsOwnGroups) {
  const auto quota = [](const std::string& group, const char* job_limit) {
    const std::string folder = "sys/fs/cgroup/cpu,cpuacct/";
    return quota_with(
        {{"proc/self/mountinfo",
          "40 30 0:35 /box\\0401 /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
          "41 30 0:36 /box\\0401 /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
          "42 30 0:37 / /sys/fs/cgroup/unified ro - cgroup2 cgroup2 rw\n"},
         {"proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:" + group + "\n0::/\n"},
         {folder + "cpu.cfs_quota_us", "400000\n"},
         {folder + "cpu.cfs_period_us", "100000\n"},
         {folder + "job/cpu.cfs_quota_us", job_limit},
         {folder + "job/cpu.cfs_period_us", "100000\n"}});
  };
  EXPECT_EQ(quota("/box 1", "200000\n"), 4);
  EXPECT_EQ(quota("/box 1/job", "200000\n"), 2);
  EXPECT_EQ(quota("/box 1/job", "-1\n"), 4);
  EXPECT_EQ(quota("/elsewhere", "200000\n"), std::nullopt);
}

#if defined(__x86_64__) && !defined(REEL_BASELINE_KERNELS)
TEST(InstructionSets, AreTheCompilersWhereItKnowsTheVendor) {
  if (!__builtin_cpu_is("intel") && !__builtin_cpu_is("amd")) GTEST_SKIP() << "another vendor";
  std::vector<std::string> names;
  if (__builtin_cpu_supports("x86-64-v4")) names.emplace_back("avx512");
  if (__builtin_cpu_supports("x86-64-v3")) names.emplace_back("avx2");
  if (__builtin_cpu_supports("x86-64-v2")) names.emplace_back("sse4");
  names.emplace_back("baseline");
  EXPECT_EQ(detail::host::supported_targets(), names);
}
#endif

}  // namespace
}  // namespace reel::test
