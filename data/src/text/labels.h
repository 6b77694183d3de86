// The classes of a target, or the categories of a column.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace reel::detail::table {

/// The distinct cells of a column, in the order in which they first stand.
class Labels {
 public:
  struct Label {
    std::string cell;
    int64_t line;  // where it first stands
    int64_t count = 0;
  };

  /// Counts a row, and gives the place of its cell.
  size_t add(std::string_view cell, int64_t line);
  /// Their places in the order of classes: by value if all are numbers, and else byte for byte.
  [[nodiscard]] std::vector<size_t> sorted() const;
  /// Why two of them may be one class, if any may.
  [[nodiscard]] std::optional<std::string> doubt(std::string_view column) const;

  std::deque<Label> all;

 private:
  std::unordered_map<std::string_view, size_t> places_;
};

}  // namespace reel::detail::table
