#include <reel/state_dict.h>

namespace reel {

StateDict with_prefix(const std::string& prefix, const StateDict& state) {
  StateDict result;
  for (const auto& [name, value] : state) result.emplace(prefix + name, value);
  return result;
}

StateDict without_prefix(const std::string& prefix, const StateDict& state) {
  StateDict result;
  for (const auto& [name, value] : state) {
    if (name.starts_with(prefix)) result.emplace(name.substr(prefix.size()), value);
  }
  return result;
}

}  // namespace reel
