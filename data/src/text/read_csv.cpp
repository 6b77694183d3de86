// read_csv: a table of text, read as numbers, and held strictly to plain ones.
#include <reel/data/csv.h>
#include <reel/detail/foreign.h>
#include <reel/factories.h>
#include <reel/internal/checks.h>
#include <reel/internal/read_file.h>

#include <algorithm>
#include <cmath>

#include "text/amounts.h"
#include "text/cells.h"
#include "text/census.h"
#include "text/ids.h"
#include "text/labels.h"
#include "text/numbers.h"
#include "text/unicode.h"

namespace reel::data {
namespace {

using namespace detail;
using namespace detail::table;

/// Halfway from the largest f32 to 2^128. That f32 is printed as 3.4028235e38, a little above it.
constexpr double least_f32_overflow = 0x1.ffffffp127;

class PlainTable {
 public:
  PlainTable(const TextCells& cells, const CsvOptions& options) : cells_(cells), options_(options) {
    for (size_t row = 0; row < cells.size(); ++row) {
      if (options.keep_empty_rows || !cells.is_empty[row]) rows_.push_back(row);
    }
    if (!trimmed(options.target).empty()) target_ = cells.names.place_of(options.target);
    choose_features();
    numeric_ = features_;
    is_regression_ = target_ && !options.classes && Census(cells, *target_).is_numeric_target();
    if (is_regression_) numeric_.push_back(*target_);
  }

  Table read() {
    Table table;
    if (target_ && !is_regression_) read_classes(table);
    try {
      read_numbers(table);
    } catch (
        const Error&) {  // a doubt about the decimal mark matters less than a cell that is text
      for (const size_t column : numeric_) check_cells(column, 0);
      if (faults_.empty()) throw;
    }
    std::string lines;
    for (const auto& [column, fault] : faults_) lines += (lines.empty() ? "" : "\n") + fault;
    if (!lines.empty()) cells_.refuse({lines});
    for (const size_t column : features_) table.feature_names.push_back(cells_.names.all[column]);
    return table;
  }

 private:
  /// Only the first of each column is kept.
  void add_fault(size_t column, const auto&... cause) {
    faults_.try_emplace(column, join(cause...));
  }

  void choose_features() {
    std::vector<bool> is_taken(cells_.columns.size());
    if (target_) is_taken[*target_] = true;
    for (const std::string& name : options_.ignore) is_taken[cells_.names.place_of(name)] = true;
    for (const std::string& name : options_.features)
      features_.push_back(cells_.names.place_of(name));
    for (size_t column = 0; options_.features.empty() && column < is_taken.size(); ++column) {
      const std::string& name = cells_.names.all[column];
      if (is_taken[column]) continue;
      if (name.empty()) {
        check_row_numbers(column);
      } else if (!is_saved_index(name) || !holds_new_whole_numbers(column)) {
        features_.push_back(column);
      }
    }
  }

  [[nodiscard]] bool holds_new_whole_numbers(size_t column) const {
    NumberColumn values;
    for (size_t row = 0; row < cells_.size(); ++row) {
      if (!cells_.is_empty[row])
        values.push_back(with_point(cells_.cell(row, column)).value_or(0.5));
    }
    return are_new_whole_numbers(values);
  }

  void check_row_numbers(size_t column) {
    for (size_t k = 0; k < rows_.size() && !faults_.contains(column); ++k) {
      const std::string_view cell = cells_.cell(rows_[k], column);
      if (cell.empty() || cell == join(k) || cell == join(k + 1)) continue;
      add_fault(column, "line ", cells_.lines[rows_[k]], ": column ", column + 1,
                " has a value and no name; name it, or ignore \"\"");
    }
  }

  void read_numbers(Table& table) {
    const NumberReader reader(cells_, cells_.gaps, numeric_);
    table.features = uninitialized("read_csv", {rows_.size(), features_.size()}, options_.dtype);
    if (is_regression_) table.targets = uninitialized("read_csv", {rows_.size()}, options_.dtype);
    for (size_t k = 0; k < numeric_.size(); ++k) {
      const size_t column = numeric_[k];
      const Numbers numbers = reader.read(column, std::nullopt);
      const bool has_empty_target = column == target_ && options_.keep_empty_rows;
      if (!numbers.are_plain || has_empty_target) check_cells(column, reader.mark_of(column));
      if (options_.dtype == f32) check_range(column, numbers.values);
      const bool is_feature = k < features_.size();
      const Layout& out = layout_of(is_feature ? table.features : table.targets);
      const size_t first = is_feature ? k : 0, step = is_feature ? features_.size() : 1;
      const auto store = [&]<class T>(T* at) {
        for (size_t i = 0; i < rows_.size(); ++i)
          at[first + i * step] = static_cast<T>(numbers.values[rows_[i]]);
      };
      if (faults_.empty()) out.dtype == f32 ? store(out.as<float>()) : store(out.as<double>());
    }
    const auto point = reader.proof_of('.'), comma = reader.proof_of(',');
    if (point && comma)
      cells_.refuse({"has both marks in its numbers, in ", *point, " and in ", *comma, "; ",
                     advice_on_marks});
  }

  /// Why a cell is no plain number, or nothing. `mark` is the column's, or 0 if that is open.
  [[nodiscard]] std::string flaw_of(std::string_view cell, char mark, bool is_target) const {
    if (options_.decimal_mark != 0 && with_mark(cell, options_.decimal_mark)) return "";
    if (options_.decimal_mark == 0 && with_either_mark(cell)) {
      const bool has_other =
          mark != 0 && cell.find(mark == '.' ? ',' : '.') != std::string_view::npos;
      return has_other ? join(" is among numbers with both marks; ", advice_on_marks) : "";
    }
    if (overflows_f64(cell)) return join(" is too large for ", options_.dtype);
    if (is_missing(cell)) return " is a missing value; fill it in, or drop the row or the column";
    if (options_.decimal_mark == 0 && is_grouped(cell))
      return join(" is not a number, unless it has thousands separators; ", advice_on_marks);
    const char* way_out = is_target ? "ask for classes" : "ignore the column";
    if (amount_in(cell) && !with_either_mark(cell)) {
      return join(
          " is not a number; save it with no unit, currency or percent sign and a plain minus, ",
          "read it with a TableEncoder, or ", way_out);
    }
    return join(" is not a number; ", is_target ? "most targets are; " : "", "correct it, or ",
                way_out);
  }

  /// In a feature, True and False may stand among zeros and ones.
  void check_cells(size_t column, char mark) {
    std::optional<size_t> truth, other_number;
    for (const size_t row : rows_) {
      const std::string_view cell = cells_.cell(row, column);
      if (cells_.is_empty[row] && column != target_) continue;
      if (column != target_ && truth_in(cell)) {
        truth = truth.value_or(row);
        continue;
      }
      const std::string flaw = flaw_of(cell, mark, column == target_);
      if (!flaw.empty()) return add_fault(column, cells_.place(row, column), flaw);
      const double value = with_either_mark(cell).value_or(2);
      if (value != 0 && value != 1) other_number = other_number.value_or(row);
    }
    if (!truth || !other_number) return;
    add_fault(column, cells_.place(*truth, column), " is not a number, and the column also holds ",
              cells_.cell(*other_number, column), "; correct it, or ignore the column");
  }

  /// Timestamps differ only in digits that f32 lacks.
  void check_range(size_t column, const NumberColumn& values) {
    double least = HUGE_VAL, most = -HUGE_VAL, rounding = 0;
    for (size_t row = 0; row < values.size(); ++row) {
      const double x = values[row];
      if (std::abs(x) >= least_f32_overflow)
        return add_fault(column, cells_.place(row, column), " is too large for f32");
      least = std::min(least, x);
      most = std::max(most, x);
      rounding = std::max(rounding, std::abs(static_cast<float>(x) - x));
    }
    if (!is_constant(least, most) && rounding > (most - least) / 1000) {
      add_fault(column, "column \"", cells_.names.all[column], "\" spans ", most - least,
                ", and f32 would round it by ", rounding,
                "; read it with {.dtype = f64}, and subtract an offset");
    }
  }

  void read_classes(Table& table) {
    Labels labels;
    std::vector<int64_t> classes;
    for (const size_t row : rows_) {
      const std::string_view cell = cells_.cell(row, *target_);
      if (is_missing(cell))
        return add_fault(*target_, cells_.place(row, *target_), flaw_of(cell, 0, true));
      classes.push_back(static_cast<int64_t>(labels.add(composed(cell), cells_.lines[row])));
    }
    if (const auto doubt =
            options_.classes ? std::nullopt : labels.doubt(cells_.names.all[*target_]))
      add_fault(*target_, *doubt);
    std::vector<int64_t> ranks(labels.all.size());
    for (const size_t k : labels.sorted()) {
      ranks[k] = std::ssize(table.class_names);
      table.class_names.push_back(labels.all[k].cell);
    }
    for (int64_t& each : classes) each = ranks[each];
    table.targets = tensor(classes);
  }

  const TextCells& cells_;
  const CsvOptions& options_;
  std::vector<size_t> rows_;                // that are read
  std::vector<size_t> features_, numeric_;  // columns; a numeric target is the last of the second
  std::optional<size_t> target_;
  bool is_regression_ = false;
  std::map<size_t, std::string> faults_;  // by column
};

}  // namespace

Table read_csv(const std::filesystem::path& path, CsvOptions options) {
  const char* op = "read_csv";
  if (!is_floating(options.dtype)) fail(op, "the dtype must be f32 or f64, got ", options.dtype);
  const TextTableOptions form{.header_line = options.header_line,
                              .decimal_mark = options.decimal_mark,
                              .encoding = options.encoding,
                              .no_header = options.no_header,
                              .all_rows = options.all_rows};
  return within_memory(op, path, [&](const std::filesystem::path& file) {
    return PlainTable(read_cells(op, file, form, options), options).read();
  });
}

}  // namespace reel::data
