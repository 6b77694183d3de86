// Applies what a TableEncoder has learned.
#include <reel/detail/foreign.h>
#include <reel/internal/checks.h>
#include <reel/ops.h>

#include <algorithm>
#include <cmath>
#include <ostream>
#include <set>

#include "encoder/categories.h"
#include "encoder/encoding.h"
#include "text/amounts.h"
#include "text/cells.h"
#include "text/numbers.h"
#include "text/unicode.h"

namespace reel {
namespace detail::table {
namespace {

using data::ColumnKind;

/// The first cell that gave NaN, though it does not stand for a missing value.
std::optional<size_t> first_stray(const TextCells& cells, size_t column,
                                  const NumberColumn& reading, const Gaps& gaps,
                                  const std::set<std::string>& gap_words = {}) {
  for (size_t row = 0; row < cells.size(); ++row) {
    const std::string_view cell = cells.cell(row, column);
    if (std::isnan(reading[row]) && !gaps.is_no_value(cell) && !gap_words.contains(folded(cell)))
      return row;
  }
  return {};
}

NumberColumn each_cell(const TextCells& cells, size_t column, const auto& value_of) {
  NumberColumn reading(cells.size());
  for (size_t row = 0; row < cells.size(); ++row) reading[row] = value_of(cells.cell(row, column));
  return reading;
}

std::optional<std::string> unit_for(const Encoding& encoding, const std::string& unit) {
  return encoding.version == 1 ? std::nullopt : std::optional(unit);
}

Tensor in_form(std::span<const Feature> features, const Tensor& values) {
  using enum Feature::Form;
  const auto each = [&](auto member) {
    return tensor(features | std::views::transform(member)).to(values.device());
  };
  const Tensor given = index_select(values, 1, each(&Feature::source));
  const Feature::Form form = features[0].form;
  if (form == is_missing) return isnan(given).to(f64);
  if (form == equals) return (given == each(&Feature::centre)).to(f64);
  Tensor x = where(isnan(given), each(&Feature::fill), given);
  if (form == value) return x;
  const Tensor z = (x - each(&Feature::centre)) / each(&Feature::spread);
  return form == wave ? sin(z) : sign(z) * log1p(abs(z));
}

/// On one line, and no longer than a column of the report should be.
std::string shortened(std::string name) {
  std::ranges::replace_if(name, [](unsigned char c) { return c < ' '; }, ' ');
  size_t end = 37;
  if (name.size() <= end + 3) return name.empty() ? "(no name)" : name;
  while ((name[end] & 0xC0) == 0x80 && end > 0) --end;  // inside a character of UTF-8
  return name.substr(0, end) + "...";
}

}  // namespace

data::TableEncoder Encoding::encoder_of(Encoding encoding) {
  return data::TableEncoder(std::make_shared<Encoding>(std::move(encoding)));
}

std::vector<const EncodedColumn*> Encoding::sources() const {
  std::vector<const EncodedColumn*> kept;
  for (const EncodedColumn& column : columns) {
    if (column.report.kind != ColumnKind::left_out) kept.push_back(&column);
  }
  return kept;
}

Gaps Encoding::gaps_in(const TextCells& cells) const {
  Gaps all = gaps;
  all.codes.add(cells.options.missing);
  all.kept.add(cells.options.not_missing);
  return all;
}

std::string complaint_about(std::string_view cell, ColumnKind kind, const std::string& unit) {
  const std::optional<Amount> amount = kind == ColumnKind::date ? std::nullopt : amount_in(cell);
  const std::string flaw = amount && amount->unit != unit ? join("has another unit than the column",
                                                                 unit.empty() ? "" : "'s, ", unit)
                           : kind == ColumnKind::date     ? "is not a date"
                                                          : "is not a number";
  return join(" ", flaw, "; correct it, or list it as missing (reel-train's --missing)");
}

void refuse_codes(const TextCells& cells, size_t column, const NumberColumn& values,
                  const Gaps& gaps, bool only_sure) {
  const std::optional<size_t> row = suspected_code(values, only_sure);
  if (!row) return;
  const std::string_view cell = cells.cell(*row, column);
  if (gaps.is_settled(cell) || gaps.is_settled(join(values[*row]))) return;
  cells.refuse(
      {cells.place(*row, column),
       " lies far from the other numbers, and may be a code for a gap; list it as missing ",
       "or as not_missing (reel-train's --missing ", cell, " or --not-missing ", cell, ")"});
}

Tensor Encoding::unscaled(const Tensor& values, size_t count) const {
  Tensors parts;
  for (size_t start = 0, end = 0; start < count; start = end) {
    while (end < count && features[end].form == features[start].form) ++end;
    parts.push_back(in_form({&features[start], end - start}, values));
  }
  return contiguous(parts.size() == 1 ? parts[0] : cat(parts, 1));
}

Tensor matrix_of(const std::vector<NumberColumn>& readings, size_t rows) {
  Tensor matrix = uninitialized("TableEncoder", {rows, readings.size()}, f64);
  auto* out = layout_of(matrix).as<double>();
  for (size_t row = 0; row < rows; ++row) {
    for (const NumberColumn& reading : readings) *out++ = reading[row];
  }
  return matrix;
}

}  // namespace detail::table

namespace data {

using namespace detail;
using namespace detail::table;

TableEncoder::TableEncoder(const TextTable& table, const EncoderOptions& options)
    : TableEncoder(Encoding::encoder_of(fit_encoding(table, options))) {}

Tensor TableEncoder::values(const TextTable& table) const {
  const TextCells& cells = TextCells::of(table);
  const std::vector<const EncodedColumn*> sources = encoding_->sources();
  std::vector<size_t> places, numeric;
  for (const EncodedColumn* column : sources) {
    places.push_back(table.column(column->report.name));
    if (column->report.kind <= ColumnKind::boolean) numeric.push_back(places.back());
  }
  const Gaps gaps = encoding_->gaps_in(cells);
  const NumberReader numbers(cells, gaps, numeric);
  std::vector<NumberColumn> readings;
  std::string faults;
  for (size_t k = 0; k < sources.size(); ++k) {
    const EncodedColumn& column = *sources[k];
    const ColumnKind kind = column.report.kind;
    if (kind == ColumnKind::category) {
      const Places known(column.categories, gaps, encoding_->version);
      readings.push_back(
          each_cell(cells, places[k], [&](auto cell) { return known.of_category(cell); }));
      continue;
    }
    DateForm form = column.date_form;
    readings.push_back(kind == ColumnKind::date
                           ? dates_in(cells, places[k], gaps, form).days
                           : numbers.read(places[k], unit_for(*encoding_, column.unit)).values);
    if (column.takes_any_text) continue;
    if (kind == ColumnKind::number && encoding_->version > 1)
      refuse_codes(cells, places[k], readings[k], gaps, true);
    if (const auto stray = first_stray(cells, places[k], readings[k], gaps, column.gap_words)) {
      faults += join(faults.empty() ? "" : "\n", cells.place(*stray, places[k]),
                     complaint_about(cells.cell(*stray, places[k]), kind, column.unit));
    }
  }
  if (!faults.empty()) cells.refuse({faults});
  return matrix_of(readings, cells.size());
}

Tensor TableEncoder::inputs(const Tensor& values) const {
  const char* op = "TableEncoder";
  require_rank(op, "the values", values, 2, 2);
  require_shape(op, "the values", values, {values.size(0), encoding_->sources().size()});
  return (encoding_->unscaled(values.to(f64), encoding_->features.size()) -
          shift().to(values.device())) /
         scale().to(values.device());
}

Tensor TableEncoder::targets(const TextTable& table) const {
  if (target_name().empty()) fail("TableEncoder", "it was given no target");
  const TextCells& cells = TextCells::of(table);
  const size_t column = table.column(target_name());
  const Gaps gaps = encoding_->gaps_in(cells);
  if (class_names().empty()) {
    std::vector<size_t> numeric{column};  // with the others, which may tell the decimal mark
    const std::multiset<std::string_view> names(table.names().begin(), table.names().end());
    for (const EncodedColumn* each : encoding_->sources()) {
      if (names.count(each->report.name) == 1 && each->report.kind == ColumnKind::number)
        numeric.push_back(table.column(each->report.name));
    }
    const std::string& unit = encoding_->target_unit;
    const NumberColumn reading =
        NumberReader(cells, gaps, numeric).read(column, unit_for(*encoding_, unit)).values;
    if (const auto stray = first_stray(cells, column, reading, gaps)) {
      cells.refuse({cells.place(*stray, column),
                    complaint_about(cells.cell(*stray, column), ColumnKind::number, unit),
                    ". If the target is classes, ask for those (--task classification)"});
    }
    if (encoding_->version > 1) refuse_codes(cells, column, reading, gaps, true);
    return tensor(reading);
  }
  const Places known(class_names(), gaps, encoding_->version);
  return tensor(each_cell(cells, column, [&](auto cell) { return known.of_class(cell); }), i64);
}

std::vector<int64_t> TableEncoder::rows_with_target(const TextTable& table) const {
  if (target_name().empty()) fail("TableEncoder", "it was given no target");
  const TextCells& cells = TextCells::of(table);
  const size_t column = table.column(target_name());
  const Gaps gaps = encoding_->gaps_in(cells);
  const Places known(class_names(), gaps, encoding_->version);
  std::vector<int64_t> rows = cells.rows_with(column, gaps, false);
  std::erase_if(rows, [&](int64_t row) {
    const std::string_view cell = cells.cell(row, column);
    return gaps.is_no_value(cell) && known.of_class(cell) < 0;
  });
  return rows;
}

std::vector<std::string> TableEncoder::column_names() const {
  std::vector<std::string> names;
  for (const EncodedColumn* column : encoding_->sources()) names.push_back(column->report.name);
  return names;
}

const std::string& TableEncoder::target_name() const { return encoding_->target; }
const std::vector<std::string>& TableEncoder::class_names() const { return encoding_->classes; }
int64_t TableEncoder::width() const { return std::ssize(encoding_->features); }
Tensor TableEncoder::shift() const { return encoding_->shift; }
Tensor TableEncoder::scale() const { return encoding_->scale; }

std::vector<ColumnReport> TableEncoder::report() const {
  std::vector<ColumnReport> all;
  for (const EncodedColumn& column : encoding_->columns) all.push_back(column.report);
  return all;
}

std::ostream& operator<<(std::ostream& out, const TableEncoder& encoder) {
  constexpr size_t shortest_run = 8;
  const std::vector<ColumnReport> all = encoder.report();
  std::vector<ColumnReport> lines;
  size_t width = 6;
  for (size_t start = 0, end = 0; start < all.size(); start = end) {
    for (end = start; end < all.size() && all[end].treatment == all[start].treatment;) ++end;
    if (end - start < shortest_run) end = start + 1;
    ColumnReport& line = lines.emplace_back(all[start]);
    line.name = without_controls(shortened(line.name));
    if (end > start + 1) line.name += join(" to ", without_controls(shortened(all[end - 1].name)));
    line.inputs *= static_cast<int64_t>(end - start);
    width = std::max(width, display_width(line.name));
  }
  const auto write = [&](std::string name, const std::string& inputs,
                         const std::string& treatment) {
    name.append(width + 8 - inputs.size() - display_width(name), ' ');
    out << name << inputs << "  " << without_controls(treatment);
  };
  write("Column", "Inputs", "Treatment");
  for (const ColumnReport& line : lines) {
    out << '\n';
    write(line.name, join(line.inputs), line.treatment);
  }
  return out;
}

}  // namespace data
}  // namespace reel
