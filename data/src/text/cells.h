// What the text of one cell can stand for.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace reel::detail::table {

// These two know letter case in ASCII alone, and are for words of reel's own.
bool same_but_for_case(std::string_view a, std::string_view b);
std::string lowercase(std::string_view text);

/// Empty, or one of the usual spellings such as NA.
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

/// Such as 1,234.5 or 1 234, which is a number only with its thousands set off.
bool is_grouped(std::string_view cell);
/// Whether numbers with these ends are equal but for the last digits of an f64.
bool is_constant(double least, double most);
/// Such as 1e400.
bool overflows_f64(std::string_view cell);

}  // namespace reel::detail::table
