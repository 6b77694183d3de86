#include "text/other_lines.h"

#include <algorithm>
#include <cmath>

#include "text/amounts.h"
#include "text/cells.h"
#include "text/dates.h"
#include "text/numbers.h"
#include "text/unicode.h"

namespace reel::detail::table {
namespace {

constexpr size_t rows_looked_at = 200;
/// At each end of the table.
constexpr size_t most_other_lines = 3;
/// Over fewer rows, a sum would too often match by chance.
constexpr size_t fewest_summed = 3;

/// Whether most of the first cells of a column, apart from that row, are numbers or dates.
bool holds_values(const TextCells& cells, size_t column, size_t except) {
  int64_t balance = 0;
  for (size_t row = 0; row < std::min(cells.size(), rows_looked_at); ++row) {
    const std::string_view cell = cells.cell(row, column);
    if (row != except && !cells.gaps.is_no_value(cell))
      balance += amount_in(cell) || is_date(cell) ? 1 : -1;
  }
  return balance > 0;
}

bool stands_elsewhere(const TextCells& cells, size_t row, size_t column) {
  for (size_t other = 0; other < cells.size(); ++other) {
    if (other != row && cells.cell(other, column) == cells.cell(row, column)) return true;
  }
  return false;
}

/// It has no value, and it has words that no other row has over columns of values.
bool is_line_of_units(const TextCells& cells, size_t row) {
  size_t units = 0, others = 0;
  for (size_t column = 0; column < cells.columns.size(); ++column) {
    const std::string_view cell = cells.cell(row, column);
    if (amount_in(cell) || is_date(cell) || answer_in(cell)) return false;
    if (cells.gaps.is_no_value(cell)) continue;
    if (stands_elsewhere(cells, row, column)) return false;
    ++(holds_values(cells, column, row) ? units : others);
  }
  return units >= 2 || (units == 1 && others == 0 && cells.columns.size() > 1);
}

/// Text in the first cell alone, as a source or a footnote has.
bool is_lone_text(const TextCells& cells, size_t row) {
  for (size_t column = 1; column < cells.columns.size(); ++column) {
    if (!cells.cell(row, column).empty()) return false;
  }
  const std::string_view cell = cells.cell(row, 0);
  return cells.columns.size() > 2 && !cells.gaps.is_no_value(cell) && !amount_in(cell) &&
         !is_date(cell);
}

/// Whether a cell is the sum of those above it, or their mean, with either decimal mark.
bool sums_up(const TextCells& cells, size_t row, size_t column, bool is_mean) {
  const auto value_of = [&](size_t at, char mark) {
    const std::string_view cell = cells.cell(at, column);
    if (const auto plain = mark == '.' ? with_point(cell) : std::nullopt) return plain;
    const std::optional<Amount> amount = amount_in(cell);
    return amount ? amount->value(mark) : std::nullopt;
  };
  const bool has_commas = cells.columns[column].text.find(',') != std::string::npos;
  for (const char mark : std::string_view(has_commas || cells.separator == ';' ? ".," : ".")) {
    const double stated = value_of(row, mark).value_or(0);
    double total = 0, count = 0, terms = 0;
    for (size_t above = 0; above < row && stated != 0; ++above) {
      const std::optional<double> value = value_of(above, mark);
      total += value.value_or(0);
      count += value ? 1 : 0;
      terms += value.value_or(0) != 0 ? 1 : 0;
    }
    if (terms > 1 && std::abs(total / (is_mean ? count : 1) - stated) <= 1e-3 * std::abs(stated))
      return true;
  }
  return false;
}

bool is_among(std::string_view cell, std::string_view words) {
  if (cell.ends_with(':')) cell.remove_suffix(1);
  return cell.size() < 20 && words.find("|" + folded(cell) + "|") != std::string_view::npos;
}

/// A line with a label such as "Total" needs one sum that fits. With no label, all must fit.
bool is_summary(const TextCells& cells, size_t row, bool is_last) {
  std::vector<size_t> numbers, texts;
  for (size_t column = 0; column < cells.columns.size(); ++column) {
    const std::string_view cell = cells.cell(row, column);
    if (!cell.empty()) (amount_in(cell) ? numbers : texts).push_back(column);
  }
  if (numbers.empty()) return false;
  const auto has_label = [&](std::string_view words) {
    return !texts.empty() && is_among(cells.cell(row, texts[0]), words) &&
           !stands_elsewhere(cells, row, texts[0]);
  };
  const auto is_sum = [&](size_t column) { return sums_up(cells, row, column, false); };
  const auto is_mean = [&](size_t column) { return sums_up(cells, row, column, true); };
  if (has_label("|average|mean|")) return std::ranges::all_of(numbers, is_mean);
  if (has_label("|total|totals|grand total|sum|gesamt|summe|totaal|totale|suma|合计|合計|")) {
    if (std::ranges::any_of(numbers, is_sum)) return true;
    if (!is_last || texts[0] > numbers[0]) return false;
  } else {
    if (!is_last || !std::ranges::all_of(numbers, is_sum)) return false;
    if (numbers.size() + texts.size() < cells.columns.size() && texts.empty()) return true;
    if (numbers.size() < 2 || row <= fewest_summed) return false;
  }
  cells.refuse({"line ", cells.lines[row],
                " may be a total or a row of data; remove it, or keep it ",
                "with all_rows (reel-train's --all-rows)"});
}

}  // namespace

bool repeats_names(std::span<const std::string_view> record,
                   const std::vector<std::string>& names) {
  // A name that is a number may also be a value.
  const auto is_word = [](const std::string& name) {
    return !name.empty() && !with_either_mark(name);
  };
  const auto is_name = [](std::string_view cell, std::string_view name) {
    return same_but_for_case(cell.substr(cell.starts_with("\xEF\xBB\xBF") ? 3 : 0), name);
  };
  return names.size() > 1 && std::ranges::equal(record, names, is_name) &&
         std::ranges::any_of(names, is_word);
}

void drop_other_lines(TextCells& cells) {
  for (size_t k = 0; k < most_other_lines; ++k) {
    const auto row =
        static_cast<size_t>(std::ranges::find(cells.is_empty, false) - cells.is_empty.begin());
    if (row + 1 >= cells.size() || !is_line_of_units(cells, row)) break;
    cells.drop_row(row, "holds units");
  }
  size_t end = cells.size();
  for (size_t notes = 0; end > 1 && notes < most_other_lines; --end) {
    if (cells.is_empty[end - 1]) continue;
    if (!is_lone_text(cells, end - 1)) break;
    ++notes;
    if (holds_values(cells, 0, end - 1)) cells.drop_row(end - 1, "is a note");
  }
  for (size_t row = std::max(end, fewest_summed + most_other_lines) - most_other_lines;
       row < end;) {
    if (is_summary(cells, row, row + 1 == end)) {
      cells.drop_row(row, "is a total");
      --end;
    } else {
      ++row;
    }
  }
  // Empty rows count only if there is data below them.
  while (cells.size() > 0 && cells.is_empty.back()) cells.drop_row(cells.size() - 1);
}

}  // namespace reel::detail::table
