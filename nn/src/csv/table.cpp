// Finds the header of a CSV file, and turns its cells into numbers and classes.
#include <reel/csv.h>
#include <reel/detail/checks.h>
#include <reel/factories.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cfloat>
#include <charconv>
#include <cmath>
#include <cstring>
#include <fstream>
#include <map>
#include <numeric>
#include <optional>
#include <unordered_map>

#include "csv/records.h"

namespace reel::data {
namespace {

using namespace detail;

constexpr const char* op = "read_csv";

bool same_but_for_case(std::string_view a, std::string_view b) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  return std::ranges::equal(a, b, {}, lower, lower);
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

bool is_missing(std::string_view cell) {
  constexpr std::string_view spellings[] = {"", "NA", "N/A", "#N/A", "NaN", "null", "?"};
  return std::ranges::any_of(spellings, [&](auto word) { return same_but_for_case(cell, word); });
}

std::optional<double> with_point(std::string_view cell) {
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
  if (error != std::errc() || end != cell.data() + cell.size() || !std::isfinite(value)) return {};
  return value;
}

std::optional<double> with_comma(std::string_view cell) {
  std::string text(cell);
  std::ranges::replace(text, ',', '.');
  return with_point(text);
}

/// Such as 1,234, which may be a thousand.
bool looks_grouped(std::string_view cell) {
  if (cell.starts_with('-') || cell.starts_with('+')) cell.remove_prefix(1);
  const size_t comma = cell.find(',');
  return comma >= 1 && comma <= 3 && cell[0] != '0' && cell.size() == comma + 4;
}

std::string contents_of(const std::filesystem::path& path) {
  std::error_code error;
  const size_t size = std::filesystem::file_size(path, error);
  if (error) fail(op, path.string(), " cannot be opened: ", error.message());
  std::string text(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text))) {
    fail(op, path.string(), " cannot be read: ", std::strerror(errno));
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.find('\0') != std::string::npos) {
    fail(op, path.string(),
         " is not UTF-8 text (UTF-16, or a spreadsheet?); save it as CSV in UTF-8");
  }
  return text;
}

class TableReader {
 public:
  TableReader(const std::filesystem::path& path, const CsvOptions& options)
      : name_(path.string()),
        options_(options),
        text_(contents_of(path)),
        dialect_(dialect_of(text_)),
        records_(text_, dialect_.separator) {}

  Table read() {
    read_header();
    choose_columns();
    values_.reserve(std::min(
        static_cast<size_t>(std::ranges::count(text_, '\n')) * features_.size(), text_.size() / 2));
    for (; records_.next(); ++rows_) read_row();
    if (records_.has_bad_quote) refuse("line ", records_.line, ": a quote is never closed");
    if (rows_ == 0) refuse("has a header and no rows");

    Table table;
    if (target_) read_targets(table);
    check_decimal_marks();
    table.features = tensor(values_, {rows_, features_.size()}).to(options_.dtype);
    for (const size_t column : features_) table.feature_names.push_back(header_[column]);
    return table;
  }

 private:
  /// Where a cell is, and what it holds.
  struct Place {
    int64_t line;
    size_t column;
    std::string cell;
  };
  /// One distinct cell of the target column.
  struct Label {
    std::string cell;
    int64_t line;  // where it first stands
    int64_t count = 0;
  };

  [[noreturn]] void refuse(const auto&... cause) const { fail(op, name_, " ", cause...); }

  [[nodiscard]] std::string text_of(const Place& place) const {
    return join("line ", place.line, ", column \"", header_[place.column], "\": \"",
                place.cell.substr(0, 40), "\"");
  }

  /// The header is the first record that is about as full as most, and names the target. Failing
  /// that, the first full one gives the names for the message.
  void read_header() {
    const std::string_view wanted = trimmed(options_.target);
    for (int read = 0; read < 100 && records_.next(); ++read) {
      const auto& cells = records_.cells;
      const auto filled = static_cast<size_t>(
          std::ranges::count_if(cells, [](auto cell) { return !cell.empty(); }));
      if (cells.size() + 1 < dialect_.width ||
          (2 * filled <= dialect_.width && filled < cells.size()) ||
          (filled == 1 && dialect_.width > 1))
        continue;
      const bool names_target =
          std::ranges::any_of(cells, [&](auto cell) { return same_but_for_case(cell, wanted); });
      if (!wanted.empty() && !names_target && !header_.empty()) continue;
      if (!names_target && cells.size() < dialect_.width) continue;
      header_.assign(cells.begin(), cells.end());
      if (wanted.empty() || names_target) break;
    }
    if (records_.has_bad_quote) refuse("line ", records_.line, ": a quote is never closed");
    if (header_.empty()) refuse("holds no table: a line of column names and rows below it");
    size_t numbers = 0;  // but for pandas' default names, 0, 1, 2 and so on
    for (size_t k = 0; k < header_.size(); ++k) {
      columns_.emplace(lowercase(header_[k]), k);
      const auto value = with_comma(header_[k]);
      numbers +=
          value && header_[k] != join(k) && header_[k] != join(static_cast<int64_t>(k) - 1) ? 1 : 0;
    }
    if (2 * numbers > header_.size() && (wanted.empty() || with_comma(wanted) || !find(wanted))) {
      refuse("starts with numbers; add a line of column names above them");
    }
  }

  [[nodiscard]] std::optional<size_t> find(std::string_view name) const {
    const auto [first, last] = columns_.equal_range(lowercase(name));
    for (const bool exactly : {true, false}) {
      const auto matches = [&](const auto& each) {
        return !exactly || header_[each.second] == name;
      };
      const auto count = std::count_if(first, last, matches);
      if (count > 1) refuse("has ", count, " columns named \"", name, "\"; rename all but one");
      if (count == 1) return std::find_if(first, last, matches)->second;
    }
    return {};
  }

  [[nodiscard]] size_t column_named(std::string_view name) const {
    if (const auto column = find(trimmed(name))) return *column;
    std::string names;
    for (size_t k = 0; k < header_.size() && k < 30; ++k)
      names += join(k > 0 ? ", \"" : "\"", header_[k], "\"");
    refuse("has no column \"", name, "\"; its columns are ", names,
           header_.size() > 30 ? ", ..." : "");
  }

  void choose_columns() {
    std::vector<bool> is_taken(header_.size());
    if (!trimmed(options_.target).empty())
      is_taken[*(target_ = column_named(options_.target))] = true;
    for (const std::string& name : options_.ignore) is_taken[column_named(name)] = true;
    for (const std::string& name : options_.features) features_.push_back(column_named(name));
    for (size_t k = 0; options_.features.empty() && k < header_.size(); ++k) {
      if (!is_taken[k]) (header_[k].empty() ? unnamed_ : features_).push_back(k);
    }
  }

  [[nodiscard]] std::string_view cell_at(size_t column) const {
    return column < records_.cells.size() ? records_.cells[column] : std::string_view();
  }

  std::optional<double> number_in(std::string_view cell, int64_t line, size_t column) {
    if (const auto value = with_point(cell)) {
      if (!first_point_ && cell.find('.') != std::string_view::npos)
        first_point_ = {line, column, std::string(cell)};
      return value;
    }
    const auto value = with_comma(cell);
    if (value && !first_comma_) first_comma_ = {line, column, std::string(cell)};
    has_sure_comma_ = has_sure_comma_ || (value && !looks_grouped(cell));
    return value;
  }

  double checked_number(std::string_view cell, int64_t line, size_t column, const char* advice) {
    const auto value = number_in(cell, line, column);
    if (value && (options_.dtype == f64 || std::abs(*value) <= FLT_MAX)) return *value;
    const std::string place = text_of({line, column, std::string(cell)});
    if (value) refuse(place, " is too large for f32");
    if (is_missing(cell))
      refuse(place, " is a missing value; fill it in, or drop the row or the column");
    refuse(place, " is not a number; ", advice);
  }

  void read_row() {
    const int64_t line = records_.line;
    if (records_.cells.size() > header_.size()) {
      refuse("line ", line, " has ", records_.cells.size(), " cells and the header ",
             header_.size(), "; quote cells that hold the separator, and name each column");
    }
    for (const size_t column : features_) {
      values_.push_back(
          checked_number(cell_at(column), line, column, "correct it, or ignore the column"));
    }
    for (const size_t column : unnamed_) {
      if (column >= records_.cells.size()) break;  // so that a short row costs little
      const std::string_view cell = records_.cells[column];
      if (cell.empty() || cell == join(rows_) || cell == join(rows_ + 1)) continue;
      refuse("line ", line, ": column ", column + 1,
             " has a value and no name; name it, or ignore \"\"");
    }
    if (!target_) return;
    const std::string_view cell = cell_at(*target_);
    if (is_missing(cell)) checked_number(cell, line, *target_, "");
    auto found = label_numbers_.find(cell);
    if (found == label_numbers_.end()) {
      labels_.push_back({std::string(cell), line});
      found = label_numbers_.emplace(labels_.back().cell, labels_.size() - 1).first;
    }
    ++labels_[found->second].count;
    row_labels_.push_back(found->second);
  }

  /// A target is numeric if most of its cells are; any other is then a slip, and not a class.
  void read_targets(Table& table) {
    int64_t numeric_rows = 0;
    for (const Label& label : labels_) numeric_rows += with_comma(label.cell) ? label.count : 0;
    const bool is_numeric = !options_.classes && 2 * numeric_rows > rows_;
    std::vector<double> meanings(labels_.size());
    for (size_t k = 0; is_numeric && k < labels_.size(); ++k) {
      meanings[k] = checked_number(labels_[k].cell, labels_[k].line, *target_,
                                   "most targets are; correct it, or ask for classes");
    }
    if (!is_numeric) {
      if (!options_.classes) check_spellings();
      std::vector<size_t> order(labels_.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, {}, [&](size_t k) {
        const std::string_view cell = labels_[k].cell;
        return std::pair(numeric_rows == rows_ ? *with_comma(cell) : 0, cell);
      });
      for (const size_t k : order) {
        meanings[k] = static_cast<double>(table.class_names.size());
        table.class_names.push_back(labels_[k].cell);
      }
    }
    const auto targets = row_labels_ | std::views::transform([&](size_t k) { return meanings[k]; });
    table.targets = tensor(targets, is_numeric ? options_.dtype : i64);
  }

  /// Single letters may differ by case alone; words that do are more likely one class, mistyped.
  void check_spellings() const {
    std::map<std::string, Place> seen;
    for (const auto& [cell, line, count] : labels_) {
      const std::string plain = lowercase(cell.substr(0, cell.find_last_not_of('.') + 1));
      const Place place{line, *target_, cell};
      if (const auto [first, is_new] = seen.emplace(plain, place); !is_new && plain.size() > 1) {
        refuse(text_of(first->second), " and ", text_of(place),
               " may be one class or two; spell them ", "alike, or ask for classes to keep both");
      }
    }
  }

  void check_decimal_marks() const {
    if (!first_comma_) return;
    if (first_point_) {
      refuse("has both marks in its numbers, in ", text_of(*first_point_), " and in ",
             text_of(*first_comma_), "; save it without thousands separators");
    }
    if (!has_sure_comma_ && dialect_.separator != ';') {
      refuse(text_of(*first_comma_), " may have a decimal comma or a thousands separator; save it ",
             "with decimal points and no such separators");
    }
  }

  std::string name_;
  const CsvOptions& options_;
  std::string text_;
  Dialect dialect_;
  Records records_;
  std::vector<std::string> header_;
  std::multimap<std::string, size_t> columns_;  // by their names in lower case
  std::vector<size_t> features_, unnamed_;
  std::optional<size_t> target_;
  int64_t rows_ = 0;
  std::vector<double> values_;
  std::deque<Label> labels_;
  std::unordered_map<std::string_view, size_t> label_numbers_;
  std::vector<size_t> row_labels_;
  std::optional<Place> first_point_, first_comma_;
  bool has_sure_comma_ = false;
};

}  // namespace

Table read_csv(const std::filesystem::path& path, CsvOptions options) {
  if (!is_floating(options.dtype)) fail(op, "the dtype must be f32 or f64, got ", options.dtype);
  return TableReader(path, options).read();
}

}  // namespace reel::data
