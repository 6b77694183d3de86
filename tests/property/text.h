// Turns values into the text of a report.
#pragma once

#include <sstream>
#include <string>
#include <vector>

namespace reel::property {

template <class T>
std::ostream& operator<<(std::ostream& out, const std::vector<T>& list) {
  for (size_t k = 0; k < list.size(); ++k) out << (k ? ", " : "{") << list[k];
  return out << (list.empty() ? "{}" : "}");
}

/// The parts, one after another, with all digits of each number.
std::string text(const auto&... parts) {
  std::ostringstream out;
  out.precision(17);
  (out << ... << parts);
  return out.str();
}

/// The parts, with a space after each.
std::string listed(const auto&... parts) { return (std::string() + ... + text(parts, " ")); }

}  // namespace reel::property
