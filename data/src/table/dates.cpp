#include "table/dates.h"

#include <cctype>
#include <chrono>
#include <vector>

#include "csv/cells.h"
#include "csv/records.h"

namespace reel::detail {
namespace {

constexpr std::string_view digits = "0123456789";

/// Takes a whole number of one to `most` digits off the front.
std::optional<int> take_number(std::string_view& text, size_t most) {
  const size_t length = std::min(text.find_first_not_of(digits), text.size());
  if (length == 0 || length > most) return {};
  int value = 0;
  for (const char digit : text.substr(0, length)) value = 10 * value + (digit - '0');
  text.remove_prefix(length);
  return value;
}

/// As a share of the day.
std::optional<double> time_in(std::string_view text) {
  constexpr int limits[] = {24, 59, 60};
  int parts[3] = {};
  for (int k = 0; k < 3 && (k == 0 || text.starts_with(':')); ++k) {
    text.remove_prefix(k == 0 ? 0 : 1);
    parts[k] = take_number(text, 2).value_or(INT32_MAX);
    if (parts[k] > limits[k]) return {};
  }
  if (text.starts_with('.'))
    text.remove_prefix(std::min(text.find_first_not_of(digits, 1), text.size()));
  const std::string rest = lowercase(trimmed(text));
  const bool is_offset = rest.find_first_of("+-") == 0 &&
                         rest.find_first_not_of("0123456789:", 1) == std::string::npos;
  if (rest == "am" || rest == "pm") {
    parts[0] = parts[0] % 12 + (rest == "pm" ? 12 : 0);
  } else if (!rest.empty() && rest != "z" && rest != "utc" && rest != "gmt" && !is_offset) {
    return {};
  }
  return (parts[0] * 3600 + parts[1] * 60 + parts[2]) / 86400.0;
}

std::optional<int> month_in(std::string_view word) {
  for (int month = 1; const std::string_view name :
                      {"january", "february", "march", "april", "may", "june", "july", "august",
                       "september", "october", "november", "december"}) {
    if (word.size() >= 3 && same_but_for_case(word, name.substr(0, word.size()))) return month;
    ++month;
  }
  return {};
}

std::optional<double> days_of(int year, int month, int day) {
  using namespace std::chrono;
  if (month > 12 || day > 31) return {};
  const year_month_day date = std::chrono::year(year) / month / day;
  if (!date.ok()) return {};
  return sys_days(date).time_since_epoch().count();
}

struct Field {
  int value;
  size_t length;
};

/// Two digits stand for 1969 to 2068, as in POSIX.
int year_of(Field field) {
  return field.value + (field.length == 4 ? 0 : field.value < 69 ? 2000 : 1900);
}

Date clear(std::optional<double> days) { return {days, days}; }

Date day_in(std::string_view text) {
  std::vector<Field> fields;
  std::optional<int> month;
  const bool has_spaces = text.find_first_of(" ,") != std::string_view::npos;
  const bool has_points = text.find('.') != std::string_view::npos;
  while (!text.empty()) {
    std::string_view word = text.substr(0, text.find_first_of("-/., "));
    text.remove_prefix(std::min(text.find_first_not_of("-/., ", word.size()), text.size()));
    const size_t length = word.size();
    if (const std::optional<int> value = take_number(word, 4);
        value && word.empty() && length != 3) {
      fields.push_back({*value, length});
    } else {
      if (word.size() < length || month) return {};
      month = month_in(word);
      if (!month) return {};
    }
  }
  if (fields.empty() || fields.size() + (month ? 1 : 0) > 3) return {};
  const Field first = fields[0], last = fields.back();
  if (month) {
    if (fields.size() == 1)
      return first.length == 4 ? clear(days_of(first.value, *month, 1)) : Date();
    return clear(first.length == 4 ? days_of(first.value, *month, last.value)
                                   : days_of(year_of(last), *month, first.value));
  }
  if (has_spaces || fields.size() == 1) return {};
  if (fields.size() == 2)
    return first.length == 4 && last.length == 2 && !has_points
               ? clear(days_of(first.value, last.value, 1))
               : Date();
  const Field middle = fields[1];
  if (first.length == 4) return clear(days_of(first.value, middle.value, last.value));
  const bool is_version =
      has_points && last.length < 4 && first.length + middle.length < 4;  // as 1.2.10
  if (last.length == 1 || is_version) return {};
  return {days_of(year_of(last), middle.value, first.value),
          days_of(year_of(last), first.value, middle.value)};
}

}  // namespace

std::optional<Date> date_in(std::string_view cell) {
  const size_t colon = cell.find(':');
  std::optional<double> time = 0;
  if (cell.empty() || cell.size() > 48) return {};
  if (colon != std::string_view::npos) {
    const size_t hour = cell.substr(0, colon).find_last_not_of(digits) + 1;
    time = time_in(cell.substr(hour));
    if (!time) return {};
    if (hour == 0) return clear(time);
    cell = cell.substr(0, cell.find_last_not_of("T, ", hour - 1) + 1);
  }
  Date date = day_in(cell);
  if (!date.day_first && !date.month_first) return {};
  for (std::optional<double>* days : {&date.day_first, &date.month_first}) {
    if (*days) **days += *time;
  }
  return date;
}

}  // namespace reel::detail
