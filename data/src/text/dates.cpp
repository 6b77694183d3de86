#include "text/dates.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <chrono>
#include <cmath>
#include <set>
#include <vector>

#include "text/cells.h"
#include "text/records.h"

namespace reel::detail::table {
namespace {

constexpr std::string_view date_digits = "0123456789";

/// Takes a whole number of one to `most` digits off the front.
std::optional<int> take_number(std::string_view& text, size_t most) {
  const size_t length = std::min(text.find_first_not_of(date_digits), text.size());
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
    text.remove_prefix(std::min(text.find_first_not_of(date_digits, 1), text.size()));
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

/// A month's name, or a quarter such as Q2, which stands for its first month.
std::optional<int> month_in(std::string_view word) {
  if (word.size() == 2 && (word[0] == 'Q' || word[0] == 'q') && word[1] >= '1' && word[1] <= '4')
    return 3 * (word[1] - '1') + 1;
  for (int month = 1; const std::string_view name :
                      {"january", "february", "march", "april", "may", "june", "july", "august",
                       "september", "october", "november", "december"}) {
    if (word.size() >= 3 && same_but_for_case(word, name.substr(0, word.size()))) return month;
    ++month;
  }
  return {};
}

/// NaN if there is no such day.
double days_of(int year, int month, int day) {
  using namespace std::chrono;
  if (month > 12 || day > 31) return NAN;
  const year_month_day date = std::chrono::year(year) / month / day;
  return date.ok() ? static_cast<double>(sys_days(date).time_since_epoch().count()) : NAN;
}

int year_at(double days) {
  using namespace std::chrono;
  return static_cast<int>(
      year_month_day(sys_days(std::chrono::days(static_cast<int>(std::floor(days))))).year());
}

using PartOrder = DateForm::Order;
constexpr PartOrder all_orders[] = {PartOrder::day_first, PartOrder::month_first,
                                    PartOrder::year_first, PartOrder::time_of_day};

/// Days since 1970 in each order, or NaN. They are equal for a form that is clear.
struct Date {
  static Date clear(double days, bool has_short_year = false) {
    return {{days, days, days, NAN}, has_short_year};
  }
  double operator[](PartOrder order) const { return days[order - 1]; }
  [[nodiscard]] bool is_valid() const {
    return !std::ranges::all_of(days, [](double each) { return std::isnan(each); });
  }

  std::array<double, 4> days{NAN, NAN, NAN, NAN};
  bool has_short_year = false;
};

struct Field {
  int value;
  size_t length;
};

/// The numbers of a date, and the one word that it may have.
struct Fields {
  explicit Fields(std::string_view text) {
    while (!text.empty() && is_valid) {
      std::string_view word = text.substr(0, text.find_first_of("-/., "));
      if (word.size() == 6 && (word[4] == 'Q' || word[4] == 'q'))
        word.remove_suffix(2);  // as 2020Q1
      text.remove_prefix(std::min(text.find_first_not_of("-/., ", word.size()), text.size()));
      const size_t length = word.size();
      if (const std::optional<int> value = take_number(word, 4);
          value && word.empty() && length != 3) {
        numbers.push_back({*value, length});
      } else {
        is_valid = word.size() == length && !month && (month = month_in(word));
        starts_with_month = numbers.empty();
      }
    }
    is_valid = is_valid && !numbers.empty() && numbers.size() + (month ? 1 : 0) <= 3;
  }

  std::vector<Field> numbers;
  std::optional<int> month;
  bool is_valid = true, starts_with_month = false;
};

Date day_in(std::string_view text, int first_year) {
  const Fields fields(text);
  if (!fields.is_valid) return {};
  const auto year_of = [&](Field field) {
    return field.length == 4 ? field.value
                             : first_year + ((field.value - first_year) % 100 + 100) % 100;
  };
  const bool has_spaces = text.find_first_of(" ,") != std::string_view::npos;
  const bool has_points = text.find('.') != std::string_view::npos;
  const size_t count = fields.numbers.size();
  const Field first = fields.numbers[0], last = fields.numbers.back();
  if (fields.month && count == 1) {
    // A spreadsheet writes a month as Mar-20, and a day with no year as 20-Mar.
    const bool is_short = first.length == 2 && fields.starts_with_month && !has_spaces;
    return first.length == 4 || is_short
               ? Date::clear(days_of(year_of(first), *fields.month, 1), is_short)
               : Date();
  }
  if (fields.month) {
    return first.length == 4
               ? Date::clear(days_of(first.value, *fields.month, last.value))
               : Date::clear(days_of(year_of(last), *fields.month, first.value), last.length < 4);
  }
  if (has_spaces || count == 1) return {};
  if (count == 2) {
    if (has_points || first.length + last.length != 6 || std::max(first.length, last.length) != 4)
      return {};
    return Date::clear(first.length == 4 ? days_of(first.value, last.value, 1)
                                         : days_of(last.value, first.value, 1));
  }
  const Field middle = fields.numbers[1];
  if (first.length == 4) return Date::clear(days_of(first.value, middle.value, last.value));
  if (last.length == 1) return {};
  const bool ends_in_pairs = middle.length == 2 && last.length == 2;
  const bool is_time =
      has_points && ends_in_pairs && first.value <= 24 && middle.value < 60 && last.value < 60;
  const bool is_version =
      has_points && last.length < 4 && first.length + middle.length < 4;  // as 1.2.10
  return {
      {is_version ? NAN : days_of(year_of(last), middle.value, first.value),
       is_version ? NAN : days_of(year_of(last), first.value, middle.value),
       ends_in_pairs && first.length == 2 ? days_of(year_of(first), middle.value, last.value) : NAN,
       is_time ? (first.value * 3600 + middle.value * 60 + last.value) / 86400.0 : NAN},
      last.length < 4};
}

Date date_in(std::string_view cell, int first_year) {
  const size_t colon = cell.find(':');
  if (cell.empty() || cell.size() > 48) return {};
  if (colon == std::string_view::npos) return day_in(cell, first_year);
  const size_t hour = cell.substr(0, colon).find_last_not_of(date_digits) + 1;
  const double time = time_in(cell.substr(hour)).value_or(NAN);
  if (hour == 0) return {{time, time, time, time}};
  Date date = day_in(cell.substr(0, cell.find_last_not_of("T, ", hour - 1) + 1), first_year);
  for (double& days : date.days) days += time;
  date.days.back() = NAN;
  return date;
}

/// Until a column shows otherwise, two digits stand for the years from this one on.
constexpr int usual_first_year = 1936;

class DateColumn {
 public:
  DateColumn(const TextCells& cells, size_t column, const Gaps& gaps, int first_year)
      : cells_(cells), column_(column) {
    for (size_t row = 0; row < cells.size(); ++row) {
      const std::string_view cell = cells.cell(row, column);
      dates_.push_back(gaps.is_missing(cell) ? Date() : date_in(cell, first_year));
    }
  }

  /// The one in which most cells are dates. `assumed` settles a tie, and becomes what is no tie.
  PartOrder order(PartOrder& assumed) const {
    std::vector<PartOrder> best = likeliest_orders();
    if (std::ranges::count(best, assumed) > 0) return assumed;
    if (best.size() > 1) std::erase(best, PartOrder::time_of_day);
    // With slashes or points, the year comes first only if that brings the dates closer together.
    const bool has_dashes = cells_.columns[column_].text.find('-') != std::string::npos;
    if (best.size() > 1 && !has_dashes && span_in(PartOrder::year_first) >= span_in(best[0]))
      std::erase(best, PartOrder::year_first);
    for (size_t row = 0; row < dates_.size(); ++row) {
      const auto differs = [&](PartOrder other) {
        return std::abs(dates_[row][other] - dates_[row][best[0]]) > 0;
      };
      const auto other = std::ranges::find_if(best, differs);
      if (other == best.end()) continue;
      cells_.refuse(
          {cells_.place(row, column_), " is ambiguous: it may have the ",
           best[0] == PartOrder::day_first ? "day" : "month", " or the ",
           *other == PartOrder::year_first ? "year" : "month",
           " first; set the date order (reel-train's --date-order), or write dates as 2020-12-31"});
    }
    if (best.size() == 1) assumed = best[0];
    return best[0];
  }

  [[nodiscard]] NumberColumn days_in(PartOrder order) const {
    NumberColumn days;
    for (const Date& date : dates_) days.push_back(date[order]);
    return days;
  }

  [[nodiscard]] std::set<int> years_in(PartOrder order, bool only_short) const {
    std::set<int> years;
    for (const Date& date : dates_) {
      if (order != PartOrder::time_of_day && !std::isnan(date[order]) &&
          (date.has_short_year || !only_short))
        years.insert(year_at(date[order]));
    }
    return years;
  }

 private:
  [[nodiscard]] std::vector<PartOrder> likeliest_orders() const {
    const auto count_in = [&](PartOrder order) {
      return std::ranges::count_if(dates_,
                                   [&](const Date& date) { return !std::isnan(date[order]); });
    };
    const int64_t most = count_in(std::ranges::max(all_orders, {}, count_in));
    std::vector<PartOrder> best;
    std::ranges::copy_if(all_orders, std::back_inserter(best),
                         [&](PartOrder order) { return count_in(order) == most; });
    const auto first_with = [&](PartOrder order, PartOrder but_not) {
      const auto has_it = [&](const Date& date) {
        return !std::isnan(date[order]) && std::isnan(date[but_not]);
      };
      return static_cast<size_t>(std::ranges::find_if(dates_, has_it) - dates_.begin());
    };
    const size_t by_day = first_with(PartOrder::day_first, PartOrder::month_first),
                 by_month = first_with(PartOrder::month_first, PartOrder::day_first);
    if (best[0] <= PartOrder::month_first && std::max(by_day, by_month) < dates_.size()) {
      cells_.refuse({"has the day first in ", cells_.place(by_day, column_),
                     " and the month first in ", cells_.place(by_month, column_),
                     "; write the dates alike, or ignore the column"});
    }
    return best;
  }

  [[nodiscard]] double span_in(PartOrder order) const {
    double least = HUGE_VAL, most = -HUGE_VAL;
    for (const Date& date : dates_) {
      least = std::fmin(least, date[order]);
      most = std::fmax(most, date[order]);
    }
    return most - least;
  }

  const TextCells& cells_;
  size_t column_;
  std::vector<Date> dates_;
};

/// Whether the years leave their widest gap where the hundred ends, and a clear one.
bool have_one_century(const std::set<int>& years) {
  const int outer_gap = 100 - (*years.rbegin() - *years.begin());
  const auto is_wider = [&](int year, int next) { return next - year > outer_gap; };
  return outer_gap > 5 && std::ranges::adjacent_find(years, is_wider) == years.end();
}

}  // namespace

bool is_date(std::string_view cell) { return date_in(cell, usual_first_year).is_valid(); }

Dates dates_in(const TextCells& cells, size_t column, const Gaps& gaps, DateForm& form) {
  const data::TextTableOptions& options = cells.options;
  if (options.first_year != 0) form.first_year = options.first_year;
  const DateColumn dates(cells, column, gaps,
                         form.first_year != 0 ? form.first_year : usual_first_year);
  if (options.date_order != data::DateOrder::unknown && form.order != PartOrder::time_of_day)
    form.order = static_cast<PartOrder>(options.date_order);
  const PartOrder order = dates.order(form.order);
  Dates result{dates.days_in(order)};
  if (form.first_year != 0) return result;

  std::set<int> years = dates.years_in(order, true);
  if (!years.empty()) {
    result.short_years.emplace(*years.begin(), *years.rbegin());
    if (!have_one_century(years)) {
      cells.refuse({"column \"", cells.names.all[column],
                    "\" has years of two digits, whose century is ambiguous; ",
                    "set the first year that they stand for (reel-train's --first-year), or write "
                    "all four"});
    }
  }
  // A later table's years are taken to lie near these.
  if (years.empty()) years = dates.years_in(order, false);
  form.first_year = years.empty() ? usual_first_year : (*years.begin() + *years.rbegin()) / 2 - 49;
  return result;
}

}  // namespace reel::detail::table
