#include "csv/decimal_marks.h"

#include <algorithm>

#include "csv/cells.h"

namespace reel::detail {
namespace {

/// Whether any number, such as 0.125 or 2.5, shows that `mark` is the decimal one.
bool settles(Records& rows, char mark) {
  const auto is_sure = [&](std::string_view cell) {
    return cell.find(mark) != std::string_view::npos && !looks_grouped(cell, mark) &&
           with_either_mark(cell);
  };
  while (rows.next()) {
    if (std::ranges::any_of(rows.cells, is_sure)) return true;
  }
  return false;
}

}  // namespace

std::optional<double> DecimalMarks::number_in(std::string_view cell, int64_t line, size_t column) {
  auto value = with_point(cell);
  if (value) {
    if (!first_point && cell.find('.') != std::string_view::npos)
      first_point = {line, column, std::string(cell)};
  } else {
    value = with_either_mark(cell);
    if (value && !first_comma) first_comma = {line, column, std::string(cell)};
  }
  if (value && !has_sure_mark_) note(cell, line, column);
  return value;
}

void DecimalMarks::note(std::string_view cell, int64_t line, size_t column) {
  if (column >= columns_.size()) columns_.resize(column + 1);
  Column& seen = columns_[column];
  const auto mark = std::ranges::find_if(cell, [](char c) { return c == '.' || c == ','; });
  if (mark == cell.end()) {
    seen.has_hundreds = seen.has_hundreds || cell.size() == (cell.starts_with('-') ? 4 : 3);
  } else if (!looks_grouped(cell, *mark)) {
    has_sure_mark_ = true;
  } else {
    if (!seen.grouped) seen.grouped = {line, column, std::string(cell)};
    if (!seen.round && cell.ends_with('0')) seen.round = {line, column, std::string(cell)};
  }
}

std::optional<Place> DecimalMarks::doubtful_cell(Records rows) const {
  if (has_sure_mark_ || (!first_point && !first_comma)) return {};
  const char separator = rows.separator(), mark = first_comma ? ',' : '.';
  // Spreadsheets write semicolons between cells where the comma is the decimal mark.
  const char usual_mark = separator == ';' ? ',' : '.';
  std::optional<Place> doubtful;
  if (mark != usual_mark) doubtful = first_comma ? first_comma : first_point;
  // A writer of 1.010 for 1.01 would also write 990.000. Tabs and bars tell nothing of the mark, so
  // with them 1.234 beside 990 is doubtful too.
  for (const Column& column : columns_) {
    if (!doubtful && column.has_hundreds)
      doubtful = separator == ',' || separator == ';' ? column.round : column.grouped;
  }
  return doubtful && !settles(rows, mark) ? doubtful : std::nullopt;
}

}  // namespace reel::detail
