// The processor time that a container or a service is allowed.
#pragma once

#include <filesystem>
#include <optional>

namespace reel::detail {

/// In CPUs, rounded up: the least quota of the process's control group and of those above it, in
/// version 1 or 2. None if there is no limit. `root` is the folder that holds proc and sys.
std::optional<int> cpu_quota(const std::filesystem::path& root);

}  // namespace reel::detail
