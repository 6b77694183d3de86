// Turns the columns of a CSV file into numbers and classes.
#include <reel/csv.h>
#include <reel/detail/checks.h>
#include <reel/detail/read_file.h>
#include <reel/factories.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "csv/cells.h"
#include "csv/columns.h"
#include "csv/decimal_marks.h"
#include "csv/header.h"
#include "csv/labels.h"

namespace reel::data {
namespace {

using namespace detail;

constexpr const char* op = "read_csv";
/// Halfway from the largest f32 to 2^128. That f32 is printed as 3.4028235e38, a little above it.
constexpr double least_f32_overflow = 0x1.ffffffp127;

class TableReader {
 public:
  TableReader(const std::filesystem::path& path, const CsvOptions& options)
      : name_(path.string()),
        options_(options),
        text_(text_in(op, path)),
        dialect_(dialect_of(text_)),
        records_(text_, dialect_.separator),
        names_(join(op, ": ", name_), read_header(op, name_, records_, dialect_.width, options_)),
        header_line_(records_.line),
        is_faulty_(names_.all.size()),
        other_numbers_(names_.all.size()) {}

  Table read() {
    const Records all_rows = records_;
    choose_columns();
    values_.reserve(std::min(
        static_cast<size_t>(std::ranges::count(text_, '\n')) * features_.size(), text_.size() / 2));
    for (; records_.next(); ++rows_) {
      if (options_.keep_empty_rows) add_empty_rows();
      read_row();
    }
    if (records_.has_bad_quote) refuse(join("line ", records_.line, ": a quote is never closed"));
    if (rows_ == 0) refuse("has a header and no rows");

    Table table;
    if (target_) read_targets(table);
    check_truths();
    if (!faults_.empty()) refuse("");
    check_decimal_marks(all_rows);
    table.features = tensor(values_, {rows_, features_.size()}).to(options_.dtype);
    for (const size_t column : features_) table.feature_names.push_back(names_.all[column]);
    return table;
  }

 private:
  /// With the faults of all columns so far, each on a line.
  [[noreturn]] void refuse(std::string_view cause) const {
    fail(op, name_, " ", faults_, faults_.empty() || cause.empty() ? "" : "\n", cause);
  }

  /// Only the first of each column is kept.
  [[gnu::cold]] void add_fault(size_t column, Printables cause) {
    if (is_faulty_[column]) return;
    is_faulty_[column] = true;
    faults_ += join(faults_.empty() ? "" : "\n", joined_text(cause));
  }

  [[nodiscard]] std::string text_of(const Place& place) const {
    return place_in_words(place.line, names_.all[place.column], place.cell);
  }

  void choose_columns() {
    std::vector<bool> is_taken(names_.all.size());
    if (!trimmed(options_.target).empty())
      is_taken[*(target_ = names_.place_of(options_.target))] = true;
    for (const std::string& name : options_.ignore) is_taken[names_.place_of(name)] = true;
    for (const std::string& name : options_.features) features_.push_back(names_.place_of(name));
    for (size_t k = 0; options_.features.empty() && k < names_.all.size(); ++k) {
      if (!is_taken[k]) (names_.all[k].empty() ? unnamed_ : features_).push_back(k);
    }
  }

  [[nodiscard]] std::string_view cell_at(size_t column) const {
    return column < records_.cells.size() ? records_.cells[column] : std::string_view();
  }

  [[gnu::cold]] void add_bad_number(const Place& bad, bool is_too_large, const char* advice) {
    const std::string place = text_of(bad);
    const std::string_view cell = bad.cell;
    if (is_too_large || overflows_f64(cell))
      return add_fault(bad.column, {place, " is too large for ", options_.dtype});
    if (is_missing(cell))
      return add_fault(bad.column,
                       {place, " is a missing value; fill it in, or drop the row or the column"});
    if (options_.decimal_mark == 0 && is_grouped(cell))
      return add_fault(bad.column, {place, " is not a number, unless it has thousands separators; ",
                                    advice_on_marks});
    if (!is_formatted_number(cell))
      return add_fault(bad.column, {place, " is not a number; ", advice});
    add_fault(
        bad.column,
        {place, " is not a number; save it with no currency or percent sign and a plain minus, or ",
         bad.column == target_ ? "ask for classes" : "ignore the column"});
  }

  double checked_number(std::string_view cell, int64_t line, size_t column, const char* advice) {
    const char mark = options_.decimal_mark;
    const auto value = mark != 0 ? with_mark(cell, mark) : marks_.number_in(cell, line, column);
    if (value && (options_.dtype == f64 || std::abs(*value) < least_f32_overflow)) return *value;
    add_bad_number({line, column, std::string(cell)}, value.has_value(), advice);
    return 0;
  }

  double feature_at(size_t column) {
    const std::string_view cell = cell_at(column);
    const auto truth = !cell.empty() && cell[0] >= 'A' ? truth_in(cell) : std::nullopt;
    if (!truth) {
      const double value =
          checked_number(cell, records_.line, column, "correct it, or ignore the column");
      if (other_numbers_[column] == 0 && value != 1) other_numbers_[column] = value;
      return value;
    }
    if (!first_truths_.contains(column))
      first_truths_.emplace(column, Place{records_.line, column, std::string(cell)});
    return *truth ? 1 : 0;
  }

  void add_empty_rows() {
    for (const int64_t line : records_.empty_rows) {
      if (target_) checked_number("", line, *target_, "");
      if (faults_.empty()) values_.insert(values_.end(), features_.size(), NAN);
      ++rows_;
    }
  }

  void read_row() {
    const int64_t line = records_.line;
    if (records_.cells.size() > names_.all.size())
      refuse(overlong_in_words(records_, names_.all.size(), header_line_));
    if (faults_.empty()) {
      for (const size_t column : features_) values_.push_back(feature_at(column));
    } else {  // only further faults are of interest
      std::erase_if(features_, [&](size_t column) { return is_faulty_[column]; });
      for (const size_t column : features_) feature_at(column);
    }
    for (const size_t column : unnamed_) {
      if (column >= records_.cells.size()) break;  // so that a short row costs little
      const std::string_view cell = records_.cells[column];
      if (cell.empty() || cell == join(rows_) || cell == join(rows_ + 1)) continue;
      add_fault(column, {"line ", line, ": column ", column + 1,
                         " has a value and no name; name it, or ignore \"\""});
    }
    if (!target_) return;
    const std::string_view cell = cell_at(*target_);
    if (is_missing(cell)) checked_number(cell, line, *target_, "");
    row_labels_.push_back(labels_.add(cell, line));
  }

  void read_targets(Table& table) {
    const bool is_numeric = !options_.classes && labels_.are_numbers();
    std::vector<double> meanings(labels_.all.size());
    for (size_t k = 0; is_numeric && k < meanings.size(); ++k) {
      meanings[k] = checked_number(labels_.all[k].cell, labels_.all[k].line, *target_,
                                   "most targets are; correct it, or ask for classes");
    }
    if (!is_numeric) {
      const auto doubt = options_.classes ? std::nullopt : labels_.doubt(names_.all[*target_]);
      if (doubt) add_fault(*target_, {*doubt});
      for (const size_t k : labels_.sorted()) {
        meanings[k] = static_cast<double>(table.class_names.size());
        table.class_names.push_back(labels_.all[k].cell);
      }
    }
    const auto targets = row_labels_ | std::views::transform([&](size_t k) { return meanings[k]; });
    table.targets = tensor(targets, is_numeric ? options_.dtype : i64);
  }

  /// True or False among numbers other than 0 and 1 is a slip.
  void check_truths() {
    for (const auto& [column, truth] : first_truths_) {
      if (other_numbers_[column] == 0) continue;
      add_fault(column, {text_of(truth), " is not a number, and the column also holds ",
                         other_numbers_[column], "; correct it, or ignore the column"});
    }
  }

  void check_decimal_marks(const Records& all_rows) const {
    if (marks_.first_point && marks_.first_comma) {
      refuse(join("has both marks in its numbers, in ", text_of(*marks_.first_point), " and in ",
                  text_of(*marks_.first_comma), "; ", advice_on_marks));
    }
    if (const auto doubtful = marks_.doubtful_cell(all_rows)) {
      refuse(join(text_of(*doubtful), " may have a decimal ",
                  marks_.first_comma ? "comma" : "point", " or a thousands separator; ",
                  advice_on_marks));
    }
  }

  std::string name_;
  const CsvOptions& options_;
  std::string text_;
  Dialect dialect_;
  Records records_;
  ColumnNames names_;
  int64_t header_line_;
  std::vector<bool> is_faulty_;        // by column
  std::vector<double> other_numbers_;  // by column: its first that is not 0 or 1, if any
  std::string faults_;
  std::vector<size_t> features_, unnamed_;
  std::optional<size_t> target_;
  int64_t rows_ = 0;
  std::vector<double> values_;
  Labels labels_;
  std::vector<size_t> row_labels_;
  DecimalMarks marks_;
  std::map<size_t, Place> first_truths_;  // by column
};

}  // namespace

Table read_csv(const std::filesystem::path& path, CsvOptions options) {
  if (!is_floating(options.dtype)) fail(op, "the dtype must be f32 or f64, got ", options.dtype);
  require_form(op, options.decimal_mark, options.header_line);
  return within_memory(op, path,
                       [&](const auto& file) { return TableReader(file, options).read(); });
}

}  // namespace reel::data
