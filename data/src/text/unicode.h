// Text in UTF-8, compared as a reader would compare it.
#pragma once

#include <string>
#include <string_view>

namespace reel::detail::table {

inline bool is_ascii(std::string_view text) {
  unsigned char bits = 0;
  for (const char c : text) bits |= static_cast<unsigned char>(c);
  return bits < 0x80;
}

/// The number of bytes before the first that is not UTF-8.
size_t length_of_utf8(std::string_view text);
/// In Unicode's normal form C, so that an accent is the same however it was typed. Bytes that are
/// not UTF-8 stay as they are.
std::string composed(std::string_view text);
/// The same with no letter case.
std::string folded(std::string_view text);
/// In normal form KC, where a wide or a raised digit is the plain one.
std::string in_plain_forms(std::string_view text);
/// Whether it holds a digit of any script.
bool has_digit(std::string_view text);
/// The number of cells that it takes in a terminal.
size_t display_width(std::string_view text);
/// Whether it holds a sign such as $ or €.
bool has_currency_sign(std::string_view text);

}  // namespace reel::detail::table
