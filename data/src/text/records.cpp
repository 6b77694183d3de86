#include "text/records.h"

#include <algorithm>
#include <map>

#include "text/cells.h"

namespace reel::detail::table {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view no_break_space = "\xC2\xA0";
  const auto is_space = [](char c) { return c == ' ' || c == '\t'; };
  while (!text.empty()) {
    if (is_space(text.front())) {
      text.remove_prefix(1);
    } else if (is_space(text.back())) {
      text.remove_suffix(1);
    } else if (text.starts_with(no_break_space)) {
      text.remove_prefix(2);
    } else if (text.ends_with(no_break_space)) {
      text.remove_suffix(2);
    } else {
      break;
    }
  }
  return text;
}

void Records::skip_spaces() {
  while (rest_.starts_with(' ') || (rest_.starts_with('\t') && separator_ != '\t'))
    rest_.remove_prefix(1);
}

std::string_view Records::plain_cell() {
  size_t length = 0;
  while (length < rest_.size() && !ends_cell(rest_[length])) ++length;
  const std::string_view cell = rest_.substr(0, length);
  rest_.remove_prefix(length);
  return cell;
}

std::string_view Records::quoted_cell() {
  size_t end = rest_.find('"', 1);
  bool has_escapes = false;
  for (; end != std::string_view::npos && rest_.substr(end).starts_with("\"\"");
       has_escapes = true) {
    end = rest_.find('"', end + 2);
  }
  if (end == std::string_view::npos) {
    has_bad_quote = true;
    return rest_ = {};
  }
  const std::string_view cell = rest_.substr(1, end - 1);
  next_line_ += std::ranges::count(cell, '\n');
  rest_.remove_prefix(end + 1);
  if (separator_ != ' ') skip_spaces();
  if (!has_escapes && (rest_.empty() || ends_cell(rest_[0]))) return cell;
  std::string& text = unescaped_.emplace_back();
  for (size_t i = 0; i < cell.size(); i += cell[i] == '"' ? 2 : 1) text += cell[i];
  // Text after the closing quote keeps a quote before it, so that it never passes for a number.
  if (const std::string_view tail = plain_cell(); !tail.empty()) text.append(1, '"') += tail;
  return text;
}

bool Records::next() {
  cells.clear();
  empty_rows.clear();
  if (!unescaped_.empty()) unescaped_.clear();
  while (cells.empty() && !rest_.empty()) {
    line = next_line_;
    bool has_quotes = false;
    for (bool more = true; more;) {
      skip_spaces();
      has_quotes = has_quotes || rest_.starts_with('"');
      cells.push_back(trimmed(rest_.starts_with('"') ? quoted_cell() : plain_cell()));
      more = rest_.starts_with(separator_);
      rest_.remove_prefix(rest_.empty() ? 0 : rest_.starts_with("\r\n") ? 2 : 1);
    }
    ++next_line_;
    const bool has_cells = cells.size() > 1 || has_quotes;  // "" is the empty row of one column
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    if (has_cells && cells.empty()) empty_rows.push_back(line);
  }
  return !cells.empty() && !has_bad_quote;
}

namespace {

/// The number of cells, if spaces set off numbers in as many columns as nearly all lines have.
std::optional<size_t> width_between_spaces(std::string_view text) {
  Records records(text, ' ');
  std::map<size_t, int> counts;
  int lines = 0, with_numbers = 0;
  for (; lines < 200 && records.next(); ++lines) {
    ++counts[records.cells.size()];
    with_numbers +=
        std::ranges::any_of(records.cells, [](auto cell) { return with_point(cell).has_value(); });
  }
  for (const auto& [width, count] : counts) {
    if (width > 1 && 10 * count >= 8 * lines && 2 * with_numbers >= lines && lines > 1)
      return width;
  }
  return {};
}

}  // namespace

Dialect dialect_of(std::string_view text) {
  Dialect best{',', 1};
  int64_t most = 0;
  const auto ends_line = [](char c) { return c == '\n' || c == '\r'; };
  // The comma is last: where another separator fits as well, commas are decimal marks.
  for (const char separator : {'\t', ';', '|', ','}) {
    Records records(text, separator);
    // By lines and not by records, as a wrong separator takes the lines of a quoted cell for
    // records.
    std::map<size_t, int64_t> counts;
    for (int read = 0; read < 200 && records.next(); ++read) {
      int64_t& count = ++counts[records.cells.size()];
      for (const std::string_view cell : records.cells)
        count += std::ranges::count_if(cell, ends_line);
    }
    for (const auto& [width, count] : counts) {
      const bool is_wider = count == most && separator == best.separator;
      if (width == 1 || count < 2 || (count <= most && !is_wider)) continue;
      best = {separator, width};
      most = count;
    }
  }
  const std::optional<size_t> width = best.width == 1 ? width_between_spaces(text) : std::nullopt;
  return width ? Dialect{' ', *width} : best;
}

}  // namespace reel::detail::table
