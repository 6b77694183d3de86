#include "encoder/categories.h"

#include "text/cells.h"
#include "text/unicode.h"

namespace reel::detail::table {
namespace {

/// A spreadsheet saves the postcode 02134 as 2134. Empty unless it is all digits.
std::string without_leading_zeros(const std::string& key) {
  if (key.empty() || key.find_first_not_of("0123456789") != std::string::npos) return "";
  return key.substr(std::min(key.find_first_not_of('0'), key.size() - 1));
}

double place_in(const std::unordered_map<std::string, double>& places, const std::string& key) {
  const auto found = places.find(key);
  return found == places.end() ? -1 : found->second;
}

}  // namespace

std::string category_of(std::string_view cell, const Gaps& gaps, int version) {
  if (gaps.is_missing(cell)) return "";
  // 1 and 1.0 are one category, but 01 may be another.
  if (cell.size() > 2 && (cell.ends_with(".0") || cell.ends_with(",0")) && with_either_mark(cell))
    cell.remove_suffix(2);
  return cell.size() == 1 ? std::string(cell) : version == 1 ? lowercase(cell) : folded(cell);
}

Places::Places(const std::vector<std::string>& names, const Gaps& gaps, int version)
    : gaps_(gaps), version_(version) {
  for (size_t k = 0; k < names.size(); ++k) {
    exact_.emplace(names[k], k);
    const bool is_gap = !names[k].empty() && gaps.is_missing(names[k]);
    const std::string key = is_gap ? names[k] : category_of(names[k], gaps, version);
    alike_.emplace(key, k);
    const std::string digits = version == 1 ? "" : without_leading_zeros(key);
    if (!digits.empty() && !without_zeros_.emplace(digits, k).second) without_zeros_[digits] = -1;
  }
}

double Places::of_category(std::string_view cell) const {
  const std::string key = category_of(cell, gaps_, version_);
  double place = place_in(exact_, key);
  if (place < 0) place = place_in(alike_, key);
  return place < 0 ? place_in(without_zeros_, without_leading_zeros(key)) : place;
}

double Places::of_class(std::string_view cell) const {
  if (gaps_.is_missing(cell)) return -1;
  double place = place_in(exact_, std::string(cell));
  if (place < 0) place = place_in(exact_, composed(cell));
  return place < 0 ? of_category(cell) : place;
}

}  // namespace reel::detail::table
