#include "csv/columns.h"

#include <reel/detail/read_file.h>

#include "csv/cells.h"

namespace reel::detail {

void require_form(const char* op, char decimal_mark, int64_t header_line) {
  if (decimal_mark != 0 && decimal_mark != '.' && decimal_mark != ',')
    fail(op, "decimal_mark must be '.' or ',', got '", std::string(1, decimal_mark), "'");
  if (header_line < 0) fail(op, "header_line counts from 1, got ", header_line);
}

std::string text_in(const char* op, const std::filesystem::path& path) {
  std::string text = read_file(op, path);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.find('\0') != std::string::npos)
    fail(op, path.string(),
         " is not UTF-8 text (UTF-16, or a spreadsheet?); save it as CSV in UTF-8");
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
  for (size_t k = 0; k < all.size(); ++k) places_.emplace(lowercase(all[k]), k);
}

size_t ColumnNames::place_of(std::string_view name) const {
  const std::string_view wanted = trimmed(name);
  const auto [first, last] = places_.equal_range(lowercase(wanted));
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
  throw Error(join(source_, " has no column \"", name, "\"; its columns are ", names,
                   all.size() > 30 ? ", ..." : ""));
}

}  // namespace reel::detail
