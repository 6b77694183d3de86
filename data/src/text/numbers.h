// Reads columns as numbers. The decimal mark is settled for a whole column, and not for each cell.
#pragma once

#include <map>

#include "text/text_cells.h"

namespace reel::detail::table {

/// True, False, Yes or No, in any letter case.
std::optional<bool> answer_in(std::string_view cell);

struct Numbers {
  NumberColumn values;
  bool are_plain = true;  // each is only digits with a sign and the decimal mark
};

class NumberReader {
 public:
  /// `columns` are all that will be read. One whose own numbers do not show its decimal mark takes
  /// that of the others.
  NumberReader(const TextCells& cells, const Gaps& gaps, const std::vector<size_t>& columns);

  /// Percentages become fractions, and answers 1 and 0. A number in another unit than the column's
  /// gives NaN. With no unit given, any simple amount is read.
  [[nodiscard]] Numbers read(size_t column, const std::optional<std::string>& unit) const;

  /// The place of a number that shows that decimal mark, as 2.5 or 1,234,567 show the point.
  [[nodiscard]] std::optional<std::string> proof_of(char mark) const;
  /// It throws if nothing settles it.
  [[nodiscard]] char mark_of(size_t column) const;

 private:
  /// What a column shows of its decimal mark.
  struct Evidence {
    Evidence(const TextCells& cells, size_t column);

    char proven = 0;
    size_t proof = 0;           // the row that proves it
    char unproven = 0;          // the mark in cells such as 1.234, or '?' if they differ
    size_t first_unproven = 0;  // their first row
    bool suggests_thousands = false;
  };

  [[nodiscard]] bool is_proven_anywhere(char mark) const;

  const TextCells& cells_;
  const Gaps& gaps_;
  std::map<size_t, Evidence> evidence_;  // by column
  std::map<char, size_t> proofs_;        // a column for each mark that one proves
  bool suggests_thousands_ = false;
  mutable std::optional<std::string> marks_anywhere_;  // that any column proves, read or not
};

}  // namespace reel::detail::table
