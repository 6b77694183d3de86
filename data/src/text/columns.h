// The text of a CSV file, its columns by name, and the words for a refusal.
#pragma once

#include <reel/data/csv.h>

#include <map>

#include "text/records.h"

namespace reel::detail::table {

inline constexpr const char* advice_on_marks =
    "set the decimal mark (reel-train's --decimal-mark), or save it without thousands separators";
inline constexpr const char* advice_on_headers =
    "add a line of column names, or set no_header (reel-train's --no-header)";

/// Checks the options that say how a file is written.
void require_form(const char* op, char decimal_mark, int64_t header_line);
/// In UTF-8, and without a byte-order mark.
std::string text_in(const char* op, const std::filesystem::path& path, const std::string& encoding);
/// As in: line 3, column "age": "forty"
std::string place_in_words(int64_t line, std::string_view column, std::string_view cell);
/// Of a record that has more cells than there are names.
std::string overlong_in_words(const Records& records, size_t names, int64_t header_line);

class ColumnNames {
 public:
  /// `source` starts each message, as in "read_csv: ages.csv".
  ColumnNames(std::string source, std::vector<std::string> header);
  /// The name matches exactly or, failing that, in any letter case.
  [[nodiscard]] size_t place_of(std::string_view name) const;

  std::vector<std::string> all;

 private:
  std::string source_;
  std::multimap<std::string, size_t> places_;  // by their names with no letter case
};

}  // namespace reel::detail::table
