#include "text/header.h"

#include <reel/detail/fail.h>

#include <algorithm>
#include <optional>

#include "text/cells.h"
#include "text/columns.h"
#include "text/unicode.h"

namespace reel::detail::table {
namespace {

constexpr int most_titles = 100;  // records above the header
constexpr int rows_sampled = 200;

using Cells = std::vector<std::string_view>;

bool is_number(std::string_view cell) { return with_either_mark(cell) || is_grouped(cell); }

/// What a row of numbers may hold in the place of one.
bool stands_for_number(std::string_view cell) {
  return is_missing(cell) || overflows_f64(cell) || same_but_for_case(cell, "inf") ||
         same_but_for_case(cell, "-inf");
}

/// pandas' names for columns that were given none: 0, 1, 2 and so on, after a blank for the index.
/// With `has_gaps`, some of those columns may have been dropped.
bool are_default_names(const Cells& cells, bool has_gaps) {
  int64_t next = 0;
  for (size_t k = cells[0].empty() ? 1 : 0; k < cells.size(); ++k, ++next) {
    while (has_gaps && next > 0 && next < 2 * std::ssize(cells) && cells[k] != join(next)) ++next;
    if (cells[k] != join(next)) return false;
  }
  return true;
}

/// A number that may be a default name does not count.
bool is_mostly_numbers(const Cells& cells) {
  size_t numbers = 0;
  for (int64_t k = 0; k < std::ssize(cells); ++k)
    numbers += cells[k] != join(k) && cells[k] != join(k - 1) && is_number(cells[k]) ? 1 : 0;
  return 2 * numbers > cells.size();
}

/// Whether `test` holds for the cells of any of the first rows below `line`.
bool any_below(Records line, const auto& test, int rows = rows_sampled) {
  for (int read = 0; read < rows && line.next(); ++read) {
    if (test(line.cells)) return true;
  }
  return false;
}

/// One column that the options name, by which the header can be known.
std::optional<std::string_view> known_name(const data::CsvOptions& options) {
  if (!trimmed(options.target).empty()) return trimmed(options.target);
  if (!options.features.empty()) return trimmed(options.features[0]);
  if (!options.ignore.empty()) return trimmed(options.ignore[0]);
  return {};
}

class HeaderSearch {
 public:
  HeaderSearch(const char* op, const std::string& file, size_t width,
               const data::CsvOptions& options)
      : op_(op), file_(file), width_(width), options_(options), known_(known_name(options)) {}

  /// The header is the first record that is about as full as most, holds the known name, and is no
  /// row of data. Failing that, it is the likeliest other one, even if only for the message.
  int64_t header_line(Records line) {
    std::optional<int64_t> sparse_with_name, first_full, first_row;
    int rows = 0;
    // One row of numbers may be a title, such as years over their columns; two are data.
    for (int read = 0; read < most_titles && rows < (known_ ? 2 : 1) && line.next(); ++read) {
      const bool has_name = column_of_name(line.cells).has_value();
      const bool is_full = is_about_full(line.cells) && (has_name || line.cells.size() >= width_);
      if (is_row(line)) {
        rows += is_full ? 1 : 0;
        has_name_in_rows_ = has_name_in_rows_ || has_name;
        if (line.cells.size() >= width_ && !first_row) first_row = line.line;
        continue;
      }
      if (is_full && (has_name || !known_)) return line.line;
      if (is_full && !first_full) first_full = line.line;
      if (has_name && line.cells.size() >= width_ && !sparse_with_name)
        sparse_with_name = line.line;
      if (!first_row) last_title_ = {line.line, line.cells.size()};
    }
    if (line.has_bad_quote) refuse("line ", line.line, ": a quote is never closed");
    if (sparse_with_name) return *sparse_with_name;
    if (first_full && (!first_row || *first_full < *first_row)) return *first_full;
    if (!first_row) refuse("holds no table: a line of column names and rows below it");
    // Such as pandas' ",price", or a header that is shorter than its rows.
    if (last_title_.cells > 1 || (last_title_.cells == 1 && width_ == 2)) return last_title_.line;
    refuse("starts with numbers, in line ", *first_row, "; ", advice_on_headers,
           "; set header_line if they are the names");
  }

 private:
  struct Title {
    int64_t line = 0;
    size_t cells = 0;
  };

  [[noreturn]] void refuse(const auto&... cause) const { fail(op_, file_, " ", cause...); }

  [[nodiscard]] bool is_about_full(const Cells& cells) const {
    const size_t filled = cells.size() - static_cast<size_t>(std::ranges::count(cells, ""));
    return cells.size() + 1 >= width_ && (2 * filled > width_ || filled == cells.size()) &&
           (filled > 1 || width_ == 1);
  }

  [[nodiscard]] std::optional<size_t> column_of_name(const Cells& cells) const {
    for (size_t k = 0; known_ && k < cells.size(); ++k) {
      if (folded(cells[k]) == folded(*known_)) return k;
    }
    return {};
  }

  /// Whether the line is data, and neither names nor a title.
  [[nodiscard]] bool is_row(const Records& line) const {
    const Cells& cells = line.cells;
    const auto column = column_of_name(cells);
    if (are_default_names(cells, column.has_value())) return may_be_first_row(line);
    if (!column || known_->empty()) return is_mostly_numbers(cells) || has_no_name(line);
    if (is_number(*known_) && options_.features.size() < 2)
      return is_mostly_numbers(cells) || has_no_name(line);
    // The known name may also be a class, which rows hold again and again.
    const auto holds_name = [&](const Cells& row) { return column_of_name(row) == column; };
    return std::ranges::any_of(cells, is_number) &&
           (has_name_in_rows_ || any_below(line, holds_name));
  }

  [[nodiscard]] static bool has_no_name(const Records& line) {
    const Cells& cells = line.cells;
    if (cells.size() == 1 && same_but_for_case(cells[0], "NA")) return false;  // sodium, perhaps
    bool has_truths = false;
    for (const std::string_view cell : cells) {
      if (!is_number(cell) && !stands_for_number(cell) && !truth_in(cell)) return false;
      has_truths = has_truths || truth_in(cell);
    }
    // True and False over counts are names.
    const auto holds_truths = [](const Cells& row) {
      return std::ranges::any_of(row, [](auto cell) { return truth_in(cell).has_value(); });
    };
    return !has_truths || any_below(line, holds_truths, 1);
  }

  /// For a line such as "0,1,2", which is mostly pandas' names.
  [[nodiscard]] bool may_be_first_row(const Records& line) const {
    if (line.cells[0].empty()) return false;
    // The line above may be a header with no name for the row numbers.
    const bool has_several_names = last_title_.cells > 1;
    const bool is_nearly_as_wide = last_title_.cells > 0 && last_title_.cells + 1 >= width_;
    const auto is_second_row = [](const Cells& row) { return row[0] == "1"; };
    if ((has_several_names && is_nearly_as_wide) ||
        ((has_several_names || is_nearly_as_wide) && any_below(line, is_second_row, 1))) {
      return !column_of_name(line.cells);
    }
    // Among rows of zeros and ones, "0,1" is as likely as any.
    const auto has_other_values = [](const Cells& row) {
      return std::ranges::any_of(row, [](auto cell) { return cell != "0" && cell != "1"; });
    };
    return !known_ && line.cells.size() <= 2 && !any_below(line, has_other_values);
  }

  const char* op_;
  const std::string& file_;
  size_t width_;
  const data::CsvOptions& options_;
  std::optional<std::string_view> known_;
  bool has_name_in_rows_ = false;
  Title last_title_;  // the last line so far that is above the rows, with no cells if none is
};

}  // namespace

std::vector<std::string> read_header(const char* op, const std::string& file, Records& records,
                                     size_t width, const data::CsvOptions& options) {
  HeaderSearch search(op, file, width, options);
  const int64_t line = options.header_line > 0 ? options.header_line : search.header_line(records);
  while (records.next() && records.line < line) {
  }
  if (records.has_bad_quote) fail(op, file, " line ", records.line, ": a quote is never closed");
  if (records.cells.empty() || records.line != line)
    fail(op, file, " has no column names in line ", line, ", the header_line");
  return {records.cells.begin(), records.cells.end()};
}

std::vector<std::string> numbered_names(Records records) {
  std::vector<std::string> names;
  while (records.next()) {
    while (names.size() < records.cells.size()) names.push_back(join(names.size() + 1));
  }
  return names;
}

}  // namespace reel::detail::table
