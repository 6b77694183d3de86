// What both readers of CSV files share: the text, the columns by name, and the words for a refusal.
#pragma once

#include <reel/csv.h>

#include <map>

#include "csv/records.h"

namespace reel::detail {

inline constexpr const char* advice_on_marks =
    "set the decimal mark in the options, or save it without thousands separators";

/// Checks the options that say how a file is written.
void require_form(const char* op, char decimal_mark, int64_t header_line);
/// Without a byte-order mark.
std::string text_in(const char* op, const std::filesystem::path& path);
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
  std::multimap<std::string, size_t> places_;  // by their names in lower case
};

}  // namespace reel::detail
