#include "table/readings.h"

#include <algorithm>
#include <cmath>

#include "csv/cells.h"
#include "csv/decimal_marks.h"
#include "table/dates.h"

namespace reel::detail {
namespace {

/// A cell without its signs of currency and percent, and with a plain minus.
class Bare {
 public:
  explicit Bare(std::string_view cell) : text(cell) {
    if (std::ranges::all_of(cell, [](char c) { return c > '%'; }) &&
        cell.find_first_of("\xC2\xE2") == std::string_view::npos)
      return;
    kept_ = cell;
    for (const std::string_view sign : {"$", "€", "£", "¥", "₹", "%", "−"}) {
      const size_t at = kept_.find(sign);
      if (at == std::string::npos) continue;
      kept_.replace(at, sign.size(), sign == "−" ? "-" : "");
      if (sign == "%") divisor = 100;
    }
    text = trimmed(kept_);
  }
  Bare(const Bare&) = delete;
  Bare& operator=(const Bare&) = delete;
  ~Bare() = default;

  std::string_view text;
  double divisor = 1;

 private:
  std::string kept_;
};

/// A cell that is a number with that decimal mark and not with the other, as 2.5 or 1,234,567.
std::optional<std::string> proof_of(char mark, const TextCells& cells,
                                    const std::vector<size_t>& columns) {
  for (const size_t column : columns) {
    for (size_t row = 0; row < cells.size(); ++row) {
      const Bare bare(cells.cell(row, column));
      if (bare.text.find_first_of(".,") != std::string_view::npos && with_mark(bare.text, mark) &&
          !with_mark(bare.text, mark == '.' ? ',' : '.'))
        return cells.place(row, column);
    }
  }
  return {};
}

/// The decimal mark, for numbers of which some may have thousands separators.
char proven_mark(const TextCells& cells, const std::vector<size_t>& columns,
                 const DecimalMarks& marks) {
  auto point = proof_of('.', cells, columns), comma = proof_of(',', cells, columns);
  if (point && comma)
    cells.refuse(
        {"has both marks in its numbers, in ", *point, " and in ", *comma, "; ", advice_on_marks});
  if (point || comma) return point ? '.' : ',';
  const std::optional<Place>& first = marks.first_comma ? marks.first_comma : marks.first_point;
  if (!first) return '.';
  std::vector<size_t> all(cells.columns.size());  // since a column that is not read may settle it
  for (size_t k = 0; k < all.size(); ++k) all[k] = k;
  const char mark = marks.first_comma ? ',' : '.';
  if (proof_of(mark, cells, all)) return mark;
  cells.refuse({place_in_words(first->line, cells.names.all[first->column], first->cell),
                " may have a decimal ", mark == ',' ? "comma" : "point",
                " or a thousands separator; ", advice_on_marks});
}

}  // namespace

bool is_no_value(std::string_view cell) {
  constexpr std::string_view words =
      " - -- . none nil n.a. <na> nat missing unknown \\n inf -inf +inf infinity -infinity ";
  return is_missing(cell) ||
         (cell.starts_with('#') && cell.find_last_of("!?") == cell.size() - 1) ||
         (cell.size() < 10 &&
          words.find(join(" ", lowercase(cell), " ")) != std::string_view::npos);
}

std::optional<bool> answer_in(std::string_view cell) {
  if (same_but_for_case(cell, "yes")) return true;
  if (same_but_for_case(cell, "no")) return false;
  return truth_in(cell);
}

bool is_amount(std::string_view cell) {
  if (with_point(cell)) return true;
  const Bare bare(cell);
  return !bare.text.empty() && bare.text[0] <= '9' &&
         (with_mark(bare.text, '.') || with_mark(bare.text, ','));
}

std::vector<Reading> numbers_in(const TextCells& cells, const std::vector<size_t>& columns) {
  std::vector<Reading> readings(columns.size(), Reading(cells.size()));
  DecimalMarks marks;
  bool has_groups = false;
  const auto read_all = [&](char mark) {
    for (size_t k = 0; k < columns.size(); ++k) {
      for (size_t row = 0; row < cells.size(); ++row) {
        const Bare bare(cells.cell(row, columns[k]));
        auto value = mark != 0 ? with_mark(bare.text, mark)
                               : marks.number_in(bare.text, cells.lines[row], columns[k]);
        if (!value && !bare.text.empty()) {
          has_groups = has_groups || is_grouped(bare.text);
          value = answer_in(bare.text);
        }
        readings[k][row] = value.value_or(NAN) / bare.divisor;
      }
    }
  };
  read_all(cells.options.decimal_mark);
  if (cells.options.decimal_mark == 0 && (has_groups || (marks.first_point && marks.first_comma) ||
                                          marks.doubtful_cell({"", cells.separator})))
    read_all(proven_mark(cells, columns, marks));
  return readings;
}

Reading dates_in(const TextCells& cells, size_t column, data::DateOrder& order) {
  using enum data::DateOrder;
  std::vector<Date> dates;
  std::optional<size_t> only_day_first, only_month_first, ambiguous;
  for (size_t row = 0; row < cells.size(); ++row) {
    const Date& date = dates.emplace_back(date_in(cells.cell(row, column)).value_or(Date()));
    std::optional<size_t>& first = !date.month_first ? only_day_first
                                   : !date.day_first ? only_month_first
                                                     : ambiguous;
    if (!first && date.day_first != date.month_first) first = row;
  }
  if (only_day_first && only_month_first) {
    cells.refuse({"has the day first in ", cells.place(*only_day_first, column),
                  " and the month first in ", cells.place(*only_month_first, column),
                  "; write the dates alike, or ignore the column"});
  }
  if (cells.options.date_order != unknown) order = cells.options.date_order;
  if (only_day_first || only_month_first) order = only_day_first ? day_first : month_first;
  if (ambiguous && order == unknown) {
    cells.refuse({cells.place(*ambiguous, column),
                  " is ambiguous: it may have the day or the month first; set the date order ",
                  "(reel-train's --date-order), or write dates as 2020-12-31"});
  }
  Reading days;
  for (const Date& date : dates)
    days.push_back((order == day_first ? date.day_first : date.month_first).value_or(NAN));
  return days;
}

std::string category_of(std::string_view cell) {
  if (is_missing(cell)) return "";
  // 1 and 1.0 are one category, but 01 may be another.
  if (cell.size() > 2 && (cell.ends_with(".0") || cell.ends_with(",0")) && with_either_mark(cell))
    cell.remove_suffix(2);
  return cell.size() == 1 ? std::string(cell) : lowercase(cell);
}

}  // namespace reel::detail
