// Reads numbers with a decimal point or a decimal comma, and notices if either may be a thousands
// separator.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "csv/records.h"

namespace reel::detail {

/// Where a cell is, and what it holds.
struct Place {
  int64_t line;
  size_t column;
  std::string cell;
};

class DecimalMarks {
 public:
  std::optional<double> number_in(std::string_view cell, int64_t line, size_t column);

  /// A cell whose mark nothing settles, if all had the same one. `rows` are the table's, in which
  /// a column that was not read may settle it.
  [[nodiscard]] std::optional<Place> doubtful_cell(Records rows) const;

  std::optional<Place> first_point, first_comma;

 private:
  /// What a column has held while no mark was sure.
  struct Column {
    bool has_hundreds = false;            // such as 990, with no mark
    std::optional<Place> grouped, round;  // such as 1.234, and 1.230
  };

  void note(std::string_view cell, int64_t line, size_t column);

  std::vector<Column> columns_;
  bool has_sure_mark_ = false;
};

}  // namespace reel::detail
