// Dates and times of day, as people and programs write them.
#pragma once

#include "text/text_cells.h"

namespace reel::detail::table {

/// Such as 2020-03-04, 2020-03, 4/3/20, 4 Mar 2020, March 4, 2020, Mar-20, 2020-Q1 or 14:30, with
/// or without a time after a date. An offset from UTC is passed over, so the time is the local one.
bool is_date(std::string_view cell);

/// How the dates of a column are read. Its first values are those of DateOrder.
struct DateForm {
  enum Order : uint8_t { unknown, day_first, month_first, year_first, time_of_day };

  Order order = unknown;  // of three numbers such as 03.04.05
  int first_year = 0;     // of the hundred that two digits stand for; 0 if that is open
};

struct Dates {
  NumberColumn days;  // since 1970, with the time of day as a fraction
  /// The first and the last year that two digits were taken for, if any were.
  std::optional<std::pair<int, int>> short_years = {};
};

/// `form` is what to assume where the column does not tell, and becomes what it tells. It throws
/// where neither does.
Dates dates_in(const TextCells& cells, size_t column, const Gaps& gaps, DateForm& form);

}  // namespace reel::detail::table
