#include "text/gaps.h"

#include <reel/detail/fail.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "text/cells.h"
#include "text/records.h"

namespace reel::detail::table {
namespace {

/// How many digits it has, if all are nines, as in 999 or -99.9; and else 0.
int64_t nines_in(double value) {
  std::string text = join(std::abs(value));
  std::erase(text, '.');
  return text.find_first_not_of('9') == std::string::npos && std::abs(value) >= 99
             ? std::ssize(text)
             : 0;
}

/// `code` is the least or the greatest of the values.
bool is_code(double code, const NumberColumn& values, bool only_sure) {
  const int64_t nines = nines_in(code);
  const bool is_round = code < 0 && (std::fmod(code, 100) == 0 || code == INT16_MIN);
  if (only_sure ? code > 0 || nines < 3 : nines == 0 && !is_round) return false;
  if (std::ranges::count(values, code) < (code < 0 && nines >= 3 ? 1 : 2)) return false;
  double least = HUGE_VAL, most = -HUGE_VAL;
  for (const double x : values) {
    if (x == code || std::isnan(x)) continue;
    least = std::min(least, x);
    most = std::max(most, x);
  }
  if (!(least < most)) return false;
  if (code > 0) return code - most > 2 * (most - least);
  return least - code > most - least || (nines > 0 && least >= 0);
}

}  // namespace

void CellList::add(const std::vector<std::string>& more) {
  for (const std::string& each : more) {
    const std::string_view cell = trimmed(each);
    if (has(cell)) continue;
    cells_.emplace_back(cell);
    if (const std::optional<double> value = with_either_mark(cell)) values_.push_back(*value);
  }
}

bool CellList::has(std::string_view cell) const {
  if (std::ranges::any_of(cells_, [&](const auto& own) { return same_but_for_case(cell, own); }))
    return true;
  const std::optional<double> value = values_.empty() ? std::nullopt : with_either_mark(cell);
  return value && std::ranges::count(values_, *value) > 0;
}

bool Gaps::is_missing(std::string_view cell) const {
  return cell.empty() || ((detail::table::is_missing(cell) || codes.has(cell)) && !kept.has(cell));
}

bool Gaps::is_no_value(std::string_view cell) const {
  constexpr std::string_view words =
      " na nan none nil n.a. <na> nat missing unknown \\n inf -inf +inf infinity -infinity – — ";
  if (is_missing(cell)) return true;
  const bool is_filler = cell.find_first_not_of("-.*_ ") == std::string_view::npos;
  const bool is_error = cell.starts_with('#') && cell.find_last_of("!?#") == cell.size() - 1;
  const bool is_word = cell.size() < 10 && !std::isdigit(static_cast<unsigned char>(cell.back())) &&
                       words.find(" " + lowercase(cell) + " ") != std::string_view::npos;
  return (is_filler || is_error || is_word) && !kept.has(cell);
}

std::optional<size_t> suspected_code(const NumberColumn& values, bool only_sure) {
  double least = HUGE_VAL, most = -HUGE_VAL;
  for (const double x : values) {
    least = x < least ? x : least;
    most = x > most ? x : most;
  }
  if (least < 0 && is_code(least, values, only_sure))
    return std::ranges::find(values, least) - values.begin();
  if (most > 0 && is_code(most, values, only_sure))
    return std::ranges::find(values, most) - values.begin();
  return {};
}

}  // namespace reel::detail::table
