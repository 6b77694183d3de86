// Which cells count as one category or one class.
#pragma once

#include <unordered_map>

#include "text/gaps.h"

namespace reel::detail::table {

/// What tells two cells apart as categories: empty for a missing one. Version 1 of the encoder
/// knows letter case in ASCII alone, and no normal form.
std::string category_of(std::string_view cell, const Gaps& gaps, int version);

/// Finds a cell among the categories or the classes of an earlier table.
class Places {
 public:
  Places(const std::vector<std::string>& names, const Gaps& gaps, int version);
  /// -1 if it is none of them.
  [[nodiscard]] double of_category(std::string_view cell) const;
  /// The same, but classes may differ in letter case alone.
  [[nodiscard]] double of_class(std::string_view cell) const;

 private:
  const Gaps& gaps_;
  int version_;
  std::unordered_map<std::string, double> exact_, alike_;
  std::unordered_map<std::string, double> without_zeros_;  // -1 where two names would be one
};

}  // namespace reel::detail::table
