// In place of unicode.cpp, in a build without utf8proc. It could not tell that two spellings of an
// accent are the same, so it takes ASCII alone.
#include <reel/internal/read_file.h>

#include "text/cells.h"
#include "text/unicode.h"

namespace reel::detail::table {
namespace {

std::string_view as_ascii(std::string_view text) {
  if (!is_ascii(text)) refuse_absent("table", "text that is not ASCII", "REEL_UNICODE");
  return text;
}

}  // namespace

size_t length_of_utf8(std::string_view text) { return as_ascii(text).size(); }
std::string composed(std::string_view text) { return std::string(as_ascii(text)); }
std::string folded(std::string_view text) { return lowercase(as_ascii(text)); }
std::string in_plain_forms(std::string_view text) { return composed(text); }
bool has_digit(std::string_view text) {
  return as_ascii(text).find_first_of("0123456789") != text.npos;
}
size_t display_width(std::string_view text) { return as_ascii(text).size(); }
bool has_currency_sign(std::string_view text) { return as_ascii(text).find('$') != text.npos; }

}  // namespace reel::detail::table
