#include "text/cells.h"

#include <fast_float/fast_float.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>

namespace reel::detail::table {
namespace {

constexpr std::string_view digits = "0123456789";

std::string_view without_sign(std::string_view cell) {
  return cell.substr(cell.starts_with('-') || cell.starts_with('+') ? 1 : 0);
}

/// The nearest double, which is infinite for digits that are out of range. None for "inf" or "nan".
std::optional<double> rounded(std::string_view cell) {
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  double value = 0;
  const auto [end, error] = fast_float::from_chars(cell.data(), cell.data() + cell.size(), value);
  if (error == std::errc::invalid_argument || end != cell.data() + cell.size()) return {};
  return std::isfinite(value) || cell.find_first_of("nN") == cell.npos ? std::optional(value)
                                                                       : std::nullopt;
}

std::string comma_as_point(std::string_view cell) {
  std::string text(cell);
  std::ranges::replace(text, ',', '.');
  return text;
}

/// The cell without its thousands separators, as far as they stand before groups of three digits.
std::string ungrouped(std::string_view cell, std::string_view separator) {
  const std::string_view number = without_sign(cell);
  const size_t lead = number.find_first_not_of(digits);
  if (lead < 1 || lead > 3 || number[0] == '0') return std::string(cell);
  std::string_view rest = number.substr(lead);
  std::string text(cell.substr(0, cell.size() - rest.size()));
  const auto take_groups = [&](size_t length) {
    const size_t before = text.size(), end = separator.size() + length;
    while (rest.starts_with(separator) &&
           std::min(rest.find_first_not_of(digits, separator.size()), rest.size()) == end) {
      text += rest.substr(separator.size(), length);
      rest.remove_prefix(end);
    }
    return text.size() > before;
  };
  // In India, the groups before the last one have two digits.
  const bool has_pairs = separator == "," && lead < 3 && take_groups(2);
  return take_groups(3) || !has_pairs ? text += rest : std::string(cell);
}

}  // namespace

bool same_but_for_case(std::string_view a, std::string_view b) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  return std::ranges::equal(a, b, {}, lower, lower);
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

bool is_missing(std::string_view cell) {
  constexpr std::string_view spellings[] = {"", "NA", "N/A", "#N/A", "NaN", "null", "?"};
  if (cell.size() > 4 || cell == "Na" || cell == "Nan") return false;  // an element and a name
  return std::ranges::any_of(spellings, [&](auto word) { return same_but_for_case(cell, word); });
}

std::optional<bool> truth_in(std::string_view cell) {
  if (same_but_for_case(cell, "true")) return true;
  if (same_but_for_case(cell, "false")) return false;
  return {};
}

std::optional<double> with_point(std::string_view cell) {
  const auto value = rounded(cell);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::optional<double> with_either_mark(std::string_view cell) {
  return with_point(comma_as_point(cell));
}

std::optional<double> with_mark(std::string_view cell, char mark) {
  if (const auto plain = mark == '.' ? with_point(cell) : std::nullopt) return plain;
  const char* other = mark == '.' ? "," : ".";
  // The last three are a no-break space, a narrow one and a typographic apostrophe.
  for (const char* separator : {other, " ", "'", "\xC2\xA0", "\xE2\x80\xAF", "\xE2\x80\x99"}) {
    const std::string text = ungrouped(cell, separator);
    if (text.find(other) != std::string::npos) continue;
    if (const auto value = with_either_mark(text)) return value;
  }
  return {};
}

bool is_grouped(std::string_view cell) {
  return !with_either_mark(cell) && (with_mark(cell, '.') || with_mark(cell, ','));
}

bool is_constant(double least, double most) { return !(most - least > 1e-14 * std::abs(most)); }

bool overflows_f64(std::string_view cell) {
  return std::isinf(rounded(comma_as_point(cell)).value_or(0));
}

}  // namespace reel::detail::table
