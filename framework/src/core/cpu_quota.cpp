#include "core/cpu_quota.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace reel::detail {
namespace {

namespace fs = std::filesystem;

enum class Version { one, two };

/// A place where a tree of control groups shows.
struct Mount {
  Version version;
  fs::path top_group, folder;
};

bool lists_cpu(const std::string& names) {
  return ("," + names + ",").find(",cpu,") != std::string::npos;
}

/// mountinfo writes a space or a backslash as three octal digits, such as \040.
std::string unescaped(std::string text) {
  for (size_t at = text.find('\\'); at != std::string::npos && at + 4 <= text.size();
       at = text.find('\\', at + 1)) {
    int code = 0;
    std::from_chars(text.data() + at + 1, text.data() + at + 4, code, 8);
    text.replace(at, 4, 1, static_cast<char>(code));
  }
  return text;
}

/// A line reads: two ids, a device, the top group, the folder, ..., "-", type, source, options.
std::vector<Mount> cpu_mounts(const fs::path& root) {
  std::vector<Mount> mounts;
  std::ifstream file(root / "proc/self/mountinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t dash = line.find(" - cgroup");
    if (dash == std::string::npos) continue;
    std::string other, top_group, folder, type;
    std::istringstream(line) >> other >> other >> other >> top_group >> folder;
    std::istringstream(line.substr(dash)) >> other >> type;
    if (type == "cgroup" && !lists_cpu(line.substr(line.rfind(' ') + 1))) continue;
    mounts.push_back({type == "cgroup" ? Version::one : Version::two, unescaped(top_group),
                      root / fs::path(unescaped(folder)).relative_path()});
  }
  return mounts;
}

/// A line reads "id:controllers:group", with no controllers in version 2.
std::optional<fs::path> own_group(const fs::path& root, Version version) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string id, controllers, group;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, group)) {
    if (version == Version::two ? controllers.empty() : lists_cpu(controllers)) return group;
  }
  return {};
}

/// A group with no limit has "max" in version 2, and -1 in version 1.
std::optional<int> quota_of(const fs::path& folder, Version version) {
  int64_t quota = 0, period = 0;
  if (version == Version::two) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return {};
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT_MAX));
}

}  // namespace

std::optional<int> cpu_quota(const fs::path& root) {
  std::optional<int> least;
  for (const Mount& mount : cpu_mounts(root)) {
    const auto group = own_group(root, mount.version);
    if (!group) continue;
    const fs::path below_top = group->lexically_relative(mount.top_group);
    if (below_top.empty() || *below_top.begin() == "..") continue;  // it shows other groups
    for (fs::path part = below_top;; part = part.parent_path()) {
      const auto quota = quota_of(mount.folder / part, mount.version);
      if (quota && (!least || *quota < *least)) least = quota;
      if (part.empty()) break;
    }
  }
  return least;
}

}  // namespace reel::detail
