#include "text/columns.h"

#include <reel/internal/read_file.h>
#include <reel/internal/system.h>

#include <algorithm>

#include "text/cells.h"
#include "text/encodings.h"
#include "text/unicode.h"

namespace reel::detail::table {
namespace {

constexpr const char* advice_on_encodings =
    "save it as CSV in UTF-8, or name its encoding (reel-train's --encoding), such as latin1, "
    "cp1252 or utf-16";

}  // namespace

void require_form(const char* op, char decimal_mark, int64_t header_line) {
  if (decimal_mark != 0 && decimal_mark != '.' && decimal_mark != ',')
    fail(op, "decimal_mark must be '.' or ',', got '", std::string(1, decimal_mark), "'");
  if (header_line < 0) fail(op, "header_line counts from 1, got ", header_line);
}

std::string text_in(const char* op, const std::filesystem::path& path,
                    const std::string& encoding) {
  std::string text = read_file(op, path);
  bool is_valid = encoding == "UTF-8" || recode_as_utf8(op, text, encoding);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (encoding == "UTF-8" && !is_ascii(text)) {
    const size_t length = length_of_utf8(text);
    is_valid = length == text.size();
    text.resize(length);
  }
  if (!is_valid)
    fail(op, utf8_of(path), " line ", std::ranges::count(text, '\n') + 1, " is not valid ",
         encoding, "; ", advice_on_encodings);
  if (text.find('\0') != std::string::npos)
    fail(op, utf8_of(path), " is no text in ", encoding, " (UTF-16, or a spreadsheet?); ",
         advice_on_encodings);
  return text;
}

std::string place_in_words(int64_t line, std::string_view column, std::string_view cell) {
  return join("line ", line, ", column \"", column, "\": \"", cell.substr(0, 40), "\"");
}

std::string overlong_in_words(const Records& records, size_t names, int64_t header_line) {
  return join(
      "line ", records.line, " has ", records.cells.size(), " cells and the header ", names,
      "; quote cells that hold the separator, and name each column, row numbers too. If line ",
      header_line, " is a title, remove it or set header_line");
}

ColumnNames::ColumnNames(std::string source, std::vector<std::string> header)
    : all(std::move(header)), source_(std::move(source)) {
  for (size_t k = 0; k < all.size(); ++k) places_.emplace(folded(all[k]), k);
}

size_t ColumnNames::place_of(std::string_view name) const {
  const std::string_view wanted = trimmed(name);
  const auto [first, last] = places_.equal_range(folded(wanted));
  for (const bool exactly : {true, false}) {
    size_t count = 0, place = 0;
    for (auto each = first; each != last; ++each) {
      if (exactly && all[each->second] != wanted) continue;
      ++count;
      place = each->second;
    }
    if (count == 1) return place;
    if (count > 1)
      throw Error(
          join(source_, " has ", count, " columns named \"", wanted, "\"; rename all but one"));
  }
  std::string names;
  for (size_t k = 0; k < all.size() && k < 30; ++k)
    names += join(k > 0 ? ", \"" : "\"", all[k], "\"");
  const bool has_numbers = std::ranges::any_of(
      all, [](const std::string& each) { return with_either_mark(each).has_value(); });
  throw Error(join(source_, " has no column \"", name, "\"; its columns are ", names,
                   all.size() > 30 ? ", ..." : "",
                   has_numbers ? join(". If those are data, ", advice_on_headers) : ""));
}

}  // namespace reel::detail::table
