// Dates and times of day, as people and programs write them.
#pragma once

#include <optional>
#include <string_view>

namespace reel::detail {

/// Days since 1970 in each of the two ways to read a cell, with the time of day as a fraction. They
/// are equal for a form that is clear, and at least one is there.
struct Date {
  std::optional<double> day_first, month_first;
};

/// Such as 2020-03-04, 2020-03, 4/3/20, 4 Mar 2020, March 4, 2020 or 14:30, with or without a time
/// after a date. An offset from UTC is passed over, so the time is the local one.
std::optional<Date> date_in(std::string_view cell);

}  // namespace reel::detail
