// Which cells stand for a missing value.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace reel::detail::table {

/// A whole column as numbers, with NaN for a cell that is missing or is something else.
using NumberColumn = std::vector<double>;

/// Cells that the user has named. One matches in any letter case, or as a number by its value.
class CellList {
 public:
  void add(const std::vector<std::string>& more);
  [[nodiscard]] bool has(std::string_view cell) const;
  [[nodiscard]] const std::vector<std::string>& cells() const { return cells_; }

 private:
  std::vector<std::string> cells_;
  std::vector<double> values_;
};

struct Gaps {
  /// In any column.
  [[nodiscard]] bool is_missing(std::string_view cell) const;
  /// Among numbers or dates, where "-", "None" or "#DIV/0!" are gaps too.
  [[nodiscard]] bool is_no_value(std::string_view cell) const;
  /// Whether the user has said what that cell is.
  [[nodiscard]] bool is_settled(std::string_view cell) const {
    return codes.has(cell) || kept.has(cell);
  }

  CellList codes;  // the table's own, for a missing value
  CellList kept;   // values, though they look like gaps
};

/// The row of a number such as -999 or 9999 that lies so far from the others that it is more likely
/// a code for a gap than a measurement. With `only_sure`, that is one below 0, made of nines.
std::optional<size_t> suspected_code(const NumberColumn& values, bool only_sure = false);

}  // namespace reel::detail::table
