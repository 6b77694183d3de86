// What the text of one cell can stand for.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace reel::detail {

bool same_but_for_case(std::string_view a, std::string_view b);
std::string lowercase(std::string_view text);

bool is_missing(std::string_view cell);
/// True or False, in any letter case.
std::optional<bool> truth_in(std::string_view cell);

/// A finite number with a decimal point, or with none. One too small for a double is 0.
std::optional<double> with_point(std::string_view cell);
/// The same, but a comma counts as a point.
std::optional<double> with_either_mark(std::string_view cell);
/// A number with that decimal mark, whose thousands may be set off by the other one, by spaces or
/// by apostrophes.
std::optional<double> with_mark(std::string_view cell, char mark);

/// Such as 1,234 or 1.234, where `mark` may set off a thousand.
bool looks_grouped(std::string_view cell, char mark);
/// Such as 1,234.5 or 1 234, which is a number only with its thousands set off.
bool is_grouped(std::string_view cell);
/// Such as $5, 12% or a number with a typographic minus sign.
bool is_formatted_number(std::string_view cell);
/// Such as 1e400.
bool overflows_f64(std::string_view cell);

}  // namespace reel::detail
