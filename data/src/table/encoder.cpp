// Applies what a TableEncoder has learned.
#include <reel/detail/checks.h>
#include <reel/detail/foreign.h>
#include <reel/ops.h>

#include <algorithm>
#include <cmath>
#include <ostream>
#include <unordered_map>

#include "csv/cells.h"
#include "table/encoding.h"

namespace reel {
namespace detail {
namespace {

using data::ColumnKind;
using Places = std::unordered_map<std::string, double>;

double place_in(const Places& places, const std::string& key) {
  const auto found = places.find(key);
  return found == places.end() ? -1 : found->second;
}

Reading categories_in(const TextCells& cells, size_t column,
                      const std::vector<std::string>& categories) {
  Places places;
  for (size_t k = 0; k < categories.size(); ++k) places.emplace(categories[k], k);
  Reading reading;
  for (size_t row = 0; row < cells.size(); ++row)
    reading.push_back(place_in(places, category_of(cells.cell(row, column))));
  return reading;
}

/// The first cell that gave NaN, though it does not stand for a missing value.
std::optional<size_t> first_stray(const TextCells& cells, size_t column, const Reading& reading,
                                  bool (*is_gap)(std::string_view)) {
  for (size_t row = 0; row < cells.size(); ++row) {
    if (std::isnan(reading[row]) && !cells.is_empty[row] && !is_gap(cells.cell(row, column)))
      return row;
  }
  return {};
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

Tensor Encoding::unscaled(const Tensor& values, size_t count) const {
  Tensors parts;
  for (size_t start = 0, end = 0; start < count; start = end) {
    while (end < count && features[end].form == features[start].form) ++end;
    parts.push_back(in_form({&features[start], end - start}, values));
  }
  return contiguous(parts.size() == 1 ? parts[0] : cat(parts, 1));
}

Tensor matrix_of(const std::vector<Reading>& readings, size_t rows) {
  Tensor matrix = uninitialized("TableEncoder", {rows, readings.size()}, f64);
  auto* out = layout_of(matrix).as<double>();
  for (size_t row = 0; row < rows; ++row) {
    for (const Reading& reading : readings) *out++ = reading[row];
  }
  return matrix;
}

}  // namespace detail

namespace data {

using namespace detail;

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
  std::vector<Reading> numbers = numbers_in(cells, numeric), readings;
  std::string faults;
  for (size_t k = 0, next = 0; k < sources.size(); ++k) {
    const ColumnKind kind = sources[k]->report.kind;
    DateOrder order = sources[k]->date_order;
    readings.push_back(kind == ColumnKind::category
                           ? categories_in(cells, places[k], sources[k]->categories)
                       : kind == ColumnKind::date ? dates_in(cells, places[k], order)
                                                  : std::move(numbers[next++]));
    const auto never = [](std::string_view) { return false; };
    const auto stray =
        first_stray(cells, places[k], readings[k], encoding_->refuses_gaps ? +never : is_no_value);
    if (!stray || sources[k]->takes_any_text) continue;
    faults += join(faults.empty() ? "" : "\n", cells.place(*stray, places[k]),
                   is_missing(cells.cell(*stray, places[k]))
                       ? " is a missing value; fill it in, or drop the row"
                   : kind == ColumnKind::date ? " is not a date; correct it"
                                              : " is not a number; correct it");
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
  if (class_names().empty()) {
    std::vector<size_t> numeric{column};  // with the others, which may tell the decimal mark
    for (const EncodedColumn* each : encoding_->sources()) {
      const bool is_there = std::ranges::count(table.names(), each->report.name) == 1;
      if (is_there && each->report.kind == ColumnKind::number)
        numeric.push_back(table.column(each->report.name));
    }
    const Reading reading = std::move(numbers_in(cells, numeric)[0]);
    if (const auto stray = first_stray(cells, column, reading, is_missing))
      cells.refuse({cells.place(*stray, column),
                    " is not a number; most targets are; correct it, or ask for classes"});
    return tensor(reading);
  }
  Places exact, similar;
  for (size_t k = 0; k < class_names().size(); ++k) {
    exact.emplace(class_names()[k], k);
    similar.emplace(category_of(class_names()[k]), k);
  }
  Reading classes;
  for (size_t row = 0; row < cells.size(); ++row) {
    const std::string cell(cells.cell(row, column));
    classes.push_back(place_in(exact, cell));
    if (classes.back() < 0) classes.back() = place_in(similar, category_of(cell));
  }
  return tensor(classes, i64);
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
    line.name = shortened(line.name);
    if (end > start + 1) line.name += join(" to ", shortened(all[end - 1].name));
    line.inputs *= static_cast<int64_t>(end - start);
    width = std::max(width, line.name.size());
  }
  const auto write = [&](std::string name, const std::string& inputs,
                         const std::string& treatment) {
    name.resize(width + 8 - inputs.size(), ' ');
    out << name << inputs << "  " << treatment;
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
