#include "text/labels.h"

#include <reel/detail/fail.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "text/cells.h"
#include "text/columns.h"
#include "text/unicode.h"

namespace reel::detail::table {

size_t Labels::add(std::string_view cell, int64_t line) {
  auto found = places_.find(cell);
  if (found == places_.end()) {
    all.push_back({std::string(cell), line});
    found = places_.emplace(all.back().cell, all.size() - 1).first;
  }
  ++all[found->second].count;
  return found->second;
}

std::vector<size_t> Labels::sorted() const {
  const bool by_value = std::ranges::all_of(
      all, [](const Label& label) { return with_either_mark(label.cell).has_value(); });
  std::vector<size_t> order(all.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t k) {
    const std::string_view cell = all[k].cell;
    return std::pair(by_value ? *with_either_mark(cell) : 0, cell);
  });
  return order;
}

// Single letters may differ by case alone; words that do are more likely one class, mistyped.
std::optional<std::string> Labels::doubt(std::string_view column) const {
  std::map<std::string, const Label*> seen;
  for (const Label& label : all) {
    const std::string plain =
        folded(in_plain_forms(label.cell.substr(0, label.cell.find_last_not_of('.') + 1)));
    if (const auto [first, is_new] = seen.emplace(plain, &label); !is_new && plain.size() > 1) {
      return join(
          place_in_words(first->second->line, column, first->second->cell), " and ",
          place_in_words(label.line, column, label.cell),
          " may be one class or two; spell them alike, or keep both with the option classes ",
          "(reel-train's --exact-classes)");
    }
  }
  return {};
}

}  // namespace reel::detail::table
