// Tells what a column holds, from all of its cells.
#pragma once

#include <map>
#include <set>

#include "text/text_cells.h"

namespace reel::detail::table {

/// Up to so many distinct cells, a column such as 0, 1, 2, 3+ is better off as categories.
inline constexpr size_t few_values = 20;

class Census {
 public:
  Census(const TextCells& cells, size_t column);

  /// As a feature.
  [[nodiscard]] data::ColumnKind kind() const;
  /// If so, a cell such as "-" is a gap in it, and no class.
  [[nodiscard]] bool is_mostly_numbers() const;
  /// Whether it is numbers as a target. A few values such as 10% and 20% may well be classes.
  [[nodiscard]] bool is_numeric_target() const;
  /// That of most of its numbers.
  [[nodiscard]] std::string unit() const;

 private:
  enum Sort : uint8_t { bare_number, with_unit, answer, date, word, code, no_value, missing };
  struct Seen {
    Sort sort;
    std::string unit = {};
  };

  Seen sort_of(std::string_view cell, const Gaps& gaps);
  [[nodiscard]] size_t numbers() const;
  [[nodiscard]] size_t filled() const;
  [[nodiscard]] size_t voters() const;
  /// Whether so many make the column's kind, with the rest as slips.
  [[nodiscard]] bool prevails(size_t count) const;

  size_t counts_[missing + 1] = {};
  size_t zeros_ = 0;
  bool is_binary_ = true;
  std::map<std::string, size_t> units_;  // the first few, with their counts
  std::set<std::string_view> distinct_;  // a few more than `few_values` at most
};

}  // namespace reel::detail::table
