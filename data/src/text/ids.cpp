#include "text/ids.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "text/cells.h"

namespace reel::detail::table {
namespace {

/// In lower case. A word ends at any other character than a letter, and before a capital.
std::vector<std::string> words_of(const std::string& name) {
  std::vector<std::string> words;
  unsigned char before = ' ';
  for (const unsigned char c : name) {
    const bool is_letter = std::isalpha(c) || c >= 0x80,
               follows_letter = std::isalpha(before) || before >= 0x80;
    if (is_letter && (!follows_letter || (std::isupper(c) && std::islower(before))))
      words.emplace_back();
    if (is_letter) words.back() += static_cast<char>(std::tolower(c));
    before = c;
  }
  return words;
}

}  // namespace

bool is_saved_index(const std::string& name) {
  return name.starts_with("Unnamed: ") && with_point(name.substr(9));
}

bool is_named_like_id(const std::string& name) {
  const std::vector<std::string> words = words_of(name);
  if (words.empty()) return name == "#";
  const auto is_in = [](const std::string& word, std::string_view list) {
    return list.find(" " + word + " ") != std::string_view::npos;
  };
  std::string joined;
  for (const std::string& word : words) joined += word;
  constexpr std::string_view whole_names =
      " index idx instant key no nr obs record row rowname rownames rownum rownumber serial "
      "serialno slno sno srno ";
  // With no capital to show it, "userid" ends in the word and "paid" does not.
  const bool ends_in_id =
      joined.size() > 5 && joined.ends_with("id") && words.size() == 1 && !joined.ends_with("paid");
  return is_saved_index(name) || words[0] == "id" || words.back() == "id" || ends_in_id ||
         is_in(joined, whole_names);
}

bool are_new_whole_numbers(NumberColumn values) {
  if (!std::ranges::all_of(values, [](double x) { return x == std::floor(x); })) return false;
  std::ranges::sort(values);
  return std::ranges::adjacent_find(values) == values.end();
}

bool looks_like_count(const NumberColumn& values) {
  const auto [least, most] = std::ranges::minmax(values);
  return std::ranges::is_sorted(values) || most - least < 4.0 * static_cast<double>(values.size());
}

}  // namespace reel::detail::table
