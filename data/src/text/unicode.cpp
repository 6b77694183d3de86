#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <vector>

#include "text/cells.h"

namespace reel::detail::table {
namespace {

const utf8proc_uint8_t* code_units(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

std::string mapped(std::string_view text, int options) {
  utf8proc_uint8_t* result = nullptr;
  const auto length =
      utf8proc_map(code_units(text), std::ssize(text), &result,
                   static_cast<utf8proc_option_t>(options | UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (length == UTF8PROC_ERROR_NOMEM) throw std::bad_alloc();
  return length < 0 ? std::string(text) : std::string(result, result + length);
}

/// Up to the first byte that is not UTF-8.
std::vector<utf8proc_int32_t> code_points(std::string_view text) {
  std::vector<utf8proc_int32_t> points;
  for (utf8proc_int32_t point = 0; !text.empty(); points.push_back(point)) {
    const auto length = utf8proc_iterate(code_units(text), std::ssize(text), &point);
    if (length < 0) break;
    text.remove_prefix(static_cast<size_t>(length));
  }
  return points;
}

}  // namespace

size_t length_of_utf8(std::string_view text) {
  size_t done = 0;
  for (utf8proc_int32_t point = 0; done < text.size();) {
    const auto length =
        utf8proc_iterate(code_units(text) + done, std::ssize(text.substr(done)), &point);
    if (length < 0) break;
    done += static_cast<size_t>(length);
  }
  return done;
}

std::string composed(std::string_view text) {
  return is_ascii(text) ? std::string(text) : mapped(text, 0);
}

std::string folded(std::string_view text) {
  return is_ascii(text) ? lowercase(text) : mapped(text, UTF8PROC_CASEFOLD);
}

std::string in_plain_forms(std::string_view text) { return mapped(text, UTF8PROC_COMPAT); }

bool has_digit(std::string_view text) {
  if (text.find_first_of("0123456789") != std::string_view::npos) return true;
  return !is_ascii(text) && std::ranges::any_of(code_points(text), [](utf8proc_int32_t point) {
    return utf8proc_category(point) == UTF8PROC_CATEGORY_ND;
  });
}

size_t display_width(std::string_view text) {
  size_t width = 0;
  for (const utf8proc_int32_t point : code_points(text)) width += utf8proc_charwidth(point);
  return width;
}

bool has_currency_sign(std::string_view text) {
  return std::ranges::any_of(code_points(text), [](utf8proc_int32_t point) {
    return utf8proc_category(point) == UTF8PROC_CATEGORY_SC;
  });
}

}  // namespace reel::detail::table
