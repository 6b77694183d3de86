// Turns the columns of a CSV file into numbers and classes.
#include <reel/csv.h>
#include <reel/detail/checks.h>
#include <reel/detail/read_file.h>
#include <reel/factories.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <unordered_map>

#include "csv/cells.h"
#include "csv/decimal_marks.h"
#include "csv/header.h"
#include "csv/records.h"

namespace reel::data {
namespace {

using namespace detail;

constexpr const char* op = "read_csv";
constexpr const char* advice_on_marks =
    "set the decimal mark in the options, or save it without thousands separators";
/// Halfway from the largest f32 to 2^128. That f32 is printed as 3.4028235e38, a little above it.
constexpr double least_f32_overflow = 0x1.ffffffp127;

std::string contents_of(const std::filesystem::path& path) {
  std::string text = read_file(op, path);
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
    header_ = read_header(name_, records_, dialect_.width, options_);
    header_line_ = records_.line;
    const Records all_rows = records_;
    for (size_t k = 0; k < header_.size(); ++k) columns_.emplace(lowercase(header_[k]), k);
    choose_columns();
    values_.reserve(std::min(
        static_cast<size_t>(std::ranges::count(text_, '\n')) * features_.size(), text_.size() / 2));
    for (; records_.next(); ++rows_) {
      if (options_.keep_empty_rows) add_empty_rows();
      read_row();
    }
    if (records_.has_bad_quote) refuse("line ", records_.line, ": a quote is never closed");
    if (rows_ == 0) refuse("has a header and no rows");

    Table table;
    if (target_) read_targets(table);
    check_truths();
    check_decimal_marks(all_rows);
    table.features = tensor(values_, {rows_, features_.size()}).to(options_.dtype);
    for (const size_t column : features_) table.feature_names.push_back(header_[column]);
    return table;
  }

 private:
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

  double checked_number(std::string_view cell, int64_t line, size_t column, const char* advice) {
    const char mark = options_.decimal_mark;
    const auto value = mark != 0 ? with_mark(cell, mark) : marks_.number_in(cell, line, column);
    if (value && (options_.dtype == f64 || std::abs(*value) < least_f32_overflow)) return *value;
    const std::string place = text_of({line, column, std::string(cell)});
    if (value || overflows_f64(cell)) refuse(place, " is too large for ", options_.dtype);
    if (is_missing(cell))
      refuse(place, " is a missing value; fill it in, or drop the row or the column");
    if (mark == 0 && is_grouped(cell))
      refuse(place, " is not a number, unless it has thousands separators; ", advice_on_marks);
    if (is_formatted_number(cell)) {
      refuse(place,
             " is not a number; save it with no currency or percent sign and a plain minus, or ",
             column == target_ ? "ask for classes" : "ignore the column");
    }
    refuse(place, " is not a number; ", advice);
  }

  double feature_at(size_t column) {
    const std::string_view cell = cell_at(column);
    const auto truth = !cell.empty() && cell[0] >= 'A' ? truth_in(cell) : std::nullopt;
    if (!truth)
      return checked_number(cell, records_.line, column, "correct it, or ignore the column");
    if (!first_truths_.contains(column))
      first_truths_.emplace(column, Place{records_.line, column, std::string(cell)});
    return *truth ? 1 : 0;
  }

  void add_empty_rows() {
    for (const int64_t line : records_.empty_rows) {
      if (target_) checked_number("", line, *target_, "");
      values_.insert(values_.end(), features_.size(), NAN);
      ++rows_;
    }
  }

  void read_row() {
    const int64_t line = records_.line;
    if (records_.cells.size() > header_.size()) {
      refuse("line ", line, " has ", records_.cells.size(), " cells and the header ",
             header_.size(), "; quote cells that hold the separator, and name each column, row ",
             "numbers too. If line ", header_line_, " is a title, remove it or set header_line");
    }
    for (const size_t column : features_) values_.push_back(feature_at(column));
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
    // A few values such as 10% and 20% may well be classes; a new one in most rows is an amount.
    const bool is_varied = 2 * std::ssize(labels_) > rows_;
    int64_t numeric_rows = 0, formatted_rows = 0;
    for (const Label& label : labels_) {
      numeric_rows += with_either_mark(label.cell) ? label.count : 0;
      if (is_grouped(label.cell) || (is_varied && is_formatted_number(label.cell)))
        formatted_rows += label.count;
    }
    const bool is_numeric = !options_.classes && 2 * (numeric_rows + formatted_rows) > rows_;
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
        return std::pair(numeric_rows == rows_ ? *with_either_mark(cell) : 0, cell);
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

  /// True or False among numbers other than 0 and 1 is a slip.
  void check_truths() const {
    for (size_t k = 0; k < features_.size(); ++k) {
      const auto truth = first_truths_.find(features_[k]);
      if (truth == first_truths_.end()) continue;
      for (size_t at = k; at < values_.size(); at += features_.size()) {
        if (values_[at] == 0 || values_[at] == 1 || std::isnan(values_[at])) continue;
        refuse(text_of(truth->second), " is not a number, and the column also holds ", values_[at],
               "; correct it, or ignore the column");
      }
    }
  }

  void check_decimal_marks(const Records& all_rows) const {
    if (marks_.first_point && marks_.first_comma) {
      refuse("has both marks in its numbers, in ", text_of(*marks_.first_point), " and in ",
             text_of(*marks_.first_comma), "; ", advice_on_marks);
    }
    if (const auto doubtful = marks_.doubtful_cell(all_rows)) {
      refuse(text_of(*doubtful), " may have a decimal ", marks_.first_comma ? "comma" : "point",
             " or a thousands separator; ", advice_on_marks);
    }
  }

  std::string name_;
  const CsvOptions& options_;
  std::string text_;
  Dialect dialect_;
  Records records_;
  std::vector<std::string> header_;
  int64_t header_line_ = 0;
  std::multimap<std::string, size_t> columns_;  // by their names in lower case
  std::vector<size_t> features_, unnamed_;
  std::optional<size_t> target_;
  int64_t rows_ = 0;
  std::vector<double> values_;
  std::deque<Label> labels_;
  std::unordered_map<std::string_view, size_t> label_numbers_;
  std::vector<size_t> row_labels_;
  DecimalMarks marks_;
  std::map<size_t, Place> first_truths_;  // by column
};

}  // namespace

Table read_csv(const std::filesystem::path& path, CsvOptions options) {
  if (!is_floating(options.dtype)) fail(op, "the dtype must be f32 or f64, got ", options.dtype);
  if (options.decimal_mark != 0 && options.decimal_mark != '.' && options.decimal_mark != ',')
    fail(op, "decimal_mark must be '.' or ',', got '", std::string(1, options.decimal_mark), "'");
  if (options.header_line < 0) fail(op, "header_line counts from 1, got ", options.header_line);
  return within_memory(op, path,
                       [&](const auto& file) { return TableReader(file, options).read(); });
}

}  // namespace reel::data
