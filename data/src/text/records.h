// Cuts the text of a CSV file into records and cells (RFC 4180, with any line ending).
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace reel::detail::table {

class Records {
 public:
  /// A space as the separator stands for any number of them.
  Records(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  /// Moves to the next record that is not blank. False at the end, or at a broken quote.
  bool next();
  [[nodiscard]] char separator() const { return separator_; }

  /// Without quotes, the spaces around them, or empty ones at the end. Valid until `next`.
  std::vector<std::string_view> cells;
  int64_t line = 0;  // on which the record starts, from 1
  bool has_bad_quote = false;
  /// The lines of the records that `next` has just passed over and that had cells, all empty.
  std::vector<int64_t> empty_rows;

 private:
  std::string_view plain_cell();
  std::string_view quoted_cell();
  [[nodiscard]] bool ends_cell(char c) const { return c == separator_ || c == '\n' || c == '\r'; }
  void skip_spaces();

  std::string_view rest_;
  char separator_;
  int64_t next_line_ = 1;
  std::deque<std::string> unescaped_;
};

std::string_view trimmed(std::string_view text);

/// How a file is cut: the separator under which its first records agree best.
struct Dialect {
  char separator;
  size_t width;  // the most common number of cells
};
Dialect dialect_of(std::string_view text);

}  // namespace reel::detail::table
