#include "text/census.h"

#include <algorithm>
#include <unordered_map>

#include "text/amounts.h"
#include "text/cells.h"
#include "text/dates.h"
#include "text/numbers.h"
#include "text/unicode.h"

namespace reel::detail::table {
namespace {

/// With more units than this, the letters are parts of codes or names, as in seat 12A.
constexpr size_t most_units = 3;
constexpr size_t most_remembered = 1000;

}  // namespace

Census::Census(const TextCells& cells, size_t column) {
  const bool has_codes = !cells.gaps.codes.cells().empty();
  std::unordered_map<std::string_view, Seen> known;  // since text is slow to sort, and repeats
  for (size_t row = 0; row < cells.size(); ++row) {
    const std::string_view cell = cells.cell(row, column);
    if (cell.empty()) continue;
    const std::optional<double> value =
        has_codes && cells.gaps.is_missing(cell) ? std::nullopt : with_point(cell);
    Seen seen{bare_number};
    if (value) {
      is_binary_ = is_binary_ && (*value == 0 || *value == 1);
      zeros_ += *value == 0 ? 1 : 0;
    } else if (const auto found = known.find(cell); found != known.end()) {
      seen = found->second;
    } else {
      seen = sort_of(cell, cells.gaps);
      if (known.size() < most_remembered) known.emplace(cell, seen);
    }
    ++counts_[seen.sort];
    if (seen.sort == with_unit && (units_.size() <= 4 * most_units || units_.contains(seen.unit)))
      ++units_[seen.unit];
    if (seen.sort < no_value && distinct_.size() <= few_values) distinct_.insert(cell);
  }
}

Census::Seen Census::sort_of(std::string_view cell, const Gaps& gaps) {
  if (gaps.is_missing(cell)) return {missing};
  if (std::optional<Amount> amount = amount_in(cell)) {
    const double value = with_either_mark(cell).value_or(2);
    is_binary_ = is_binary_ && (value == 0 || value == 1);
    return {amount->unit.empty() ? bare_number : with_unit, std::move(amount->unit)};
  }
  if (gaps.is_no_value(cell)) return {no_value};
  if (answer_in(cell)) return {answer};
  return {!has_digit(cell) ? word : is_date(cell) ? date : code};
}

size_t Census::numbers() const {
  const auto others =
      std::ranges::count_if(units_, [](const auto& each) { return !is_currency(each.first); });
  return counts_[bare_number] + (std::cmp_greater(others, most_units) ? 0 : counts_[with_unit]);
}

size_t Census::filled() const {
  size_t total = 0;
  for (size_t sort = 0; sort < no_value; ++sort) total += counts_[sort];
  return total;
}

bool Census::prevails(size_t count) const {
  const size_t rest = filled() - count;
  return 4 * rest <= count && (rest <= 2 || distinct_.size() > few_values);
}

data::ColumnKind Census::kind() const {
  using enum data::ColumnKind;
  if (counts_[answer] > 0 && is_binary_ && counts_[answer] + counts_[bare_number] == filled())
    return boolean;
  const bool has_odd_numbers =
      counts_[code] > 0 || units_.size() > 1 || (!units_.empty() && unit().empty());
  if (prevails(numbers()))
    return has_odd_numbers && distinct_.size() <= few_values ? category : number;
  return prevails(counts_[Sort::date]) ? data::ColumnKind::date : category;
}

/// The cells that tell what a target is. Beside a few values, "none" may well be one more class.
size_t Census::voters() const {
  return filled() + (distinct_.size() > few_values ? 0 : counts_[no_value]);
}

bool Census::is_mostly_numbers() const { return 2 * numbers() > voters(); }

bool Census::is_numeric_target() const {
  const bool is_varied = distinct_.size() > few_values || 2 * distinct_.size() > voters();
  return is_varied ? is_mostly_numbers() : 2 * counts_[bare_number] > voters();
}

std::string Census::unit() const {
  if (units_.empty()) return "";
  const auto& [unit, count] =
      *std::ranges::max_element(units_, {}, [](const auto& each) { return each.second; });
  return unit == "%" || is_currency(unit) || count > counts_[bare_number] - zeros_ ? unit : "";
}

}  // namespace reel::detail::table
