// Decides what to do with each column. What a column holds is told from all rows, so that each can
// be read; all statistics come from the training rows.
#include <reel/ops.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <set>

#include "csv/cells.h"
#include "csv/labels.h"
#include "table/dates.h"
#include "table/encoding.h"

namespace reel::detail {
namespace {

using data::ColumnKind;
using Form = Feature::Form;

constexpr size_t most_categories = 256;
/// Up to so many distinct cells, a column such as 0, 1, 2, 3+ is better off as categories.
constexpr size_t few_values = 20;
/// Tails are heavy where the standard deviation is so many times the typical deviation. The bulk of
/// the rows would then all look alike.
constexpr double heavy_tails = 10;
/// Up to here the amount itself stays too, since a target is often in proportion to it.
constexpr double extreme_tails = 100;

/// What the options say of a column.
enum class Wish : uint8_t { none, target, ignore, categorical, numeric, logarithmic };

/// How many cells of a column are of each sort.
struct Census {
  Census(const TextCells& cells, size_t column) {
    for (size_t row = 0; row < cells.size(); ++row) {
      const std::string_view cell = cells.cell(row, column);
      if (cells.is_empty[row]) continue;
      if (is_amount(cell)) {
        ++numbers;
        has_signs = has_signs || (!with_point(cell) && is_formatted_number(cell));
        has_percent = has_percent || cell.ends_with('%');
        const double value = is_binary && cell != "0" ? with_either_mark(cell).value_or(2) : 0;
        is_binary = is_binary && (value == 0 || value == 1);
      } else if (is_no_value(cell)) {
        ++gaps;
        continue;
      } else if (answer_in(cell)) {
        ++answers;
        has_signs = has_signs || !truth_in(cell);
      } else {
        ++(date_in(cell) ? dates : words);
      }
      if (distinct.size() <= few_values) distinct.insert(cell);
    }
  }

  [[nodiscard]] size_t filled() const { return numbers + answers + dates + words; }
  /// Whether so many make the column's kind, with the rest as slips.
  [[nodiscard]] bool prevails(size_t count) const {
    const size_t rest = filled() - count;
    return 4 * rest <= count && (rest <= 2 || distinct.size() > few_values);
  }
  [[nodiscard]] ColumnKind kind() const {
    if (answers > 0 && is_binary && answers + numbers == filled()) return ColumnKind::boolean;
    if (prevails(numbers)) return ColumnKind::number;
    return prevails(dates) ? ColumnKind::date : ColumnKind::category;
  }
  /// As `read_csv` takes it.
  [[nodiscard]] bool is_plain() const {
    return gaps == 0 && !has_signs && (numbers == filled() || kind() == ColumnKind::boolean);
  }

  size_t numbers = 0, answers = 0, dates = 0, words = 0, gaps = 0;
  bool has_signs = false, has_percent = false, is_binary = true;
  std::set<std::string_view> distinct;  // a few more than `few_values` at most
};

double quantile(Reading& values, double share) {
  const auto place =
      values.begin() + static_cast<ptrdiff_t>(share * static_cast<double>(values.size()));
  std::ranges::nth_element(values, place);
  return *place;
}

/// How far from `centre` that share of the other values lies; 0 if there are none.
double distance_from(double centre, Reading values, double share) {
  std::erase(values, centre);
  for (double& each : values) each = std::abs(each - centre);
  return values.empty() ? 0 : quantile(values, share);
}

/// A new whole number in each row: dense or in order as a count is, or named like one.
bool looks_like_id(const std::string& name, const Reading& values) {
  if (values.size() < 10 ||
      !std::ranges::all_of(values, [](double x) { return x == std::floor(x); }))
    return false;
  Reading sorted = values;
  std::ranges::sort(sorted);
  const std::string lower = lowercase(name);
  return std::ranges::adjacent_find(sorted) == sorted.end() &&
         (sorted == values ||
          sorted.back() - sorted[0] < 4.0 * static_cast<double>(sorted.size()) ||
          lower.ends_with("id") || lower.starts_with("id"));
}

class Fitter {
 public:
  Fitter(const data::TextTable& table, const data::EncoderOptions& options)
      : cells_(TextCells::of(table)),
        options_(options),
        wishes_(cells_.columns.size()),
        rows_(options.training_rows) {
    wish(options.ignore, Wish::ignore);
    wish(options.categorical, Wish::categorical);
    wish(options.numeric, Wish::numeric);
    wish(options.logarithmic, Wish::logarithmic);
    const bool has_target = !trimmed(options.target).empty();
    if (has_target) fit_target(table.column(options.target));
    if (rows_.empty() && has_target) rows_ = table.rows_with(options.target);
    for (int64_t row = 0; row < table.size() && options.training_rows.empty() && !has_target;
         ++row) {
      if (!table.is_empty(row)) rows_.push_back(row);
    }
    for (const int64_t row : rows_) {
      if (row < 0 || row >= table.size()) cells_.refuse({"has no row ", row, " to train on"});
    }
    if (rows_.empty()) cells_.refuse({"has no row to train on"});
  }

  Encoding fit() {
    std::vector<size_t> places, numeric;
    for (size_t place = 0; place < wishes_.size(); ++place) {
      if (wishes_[place] == Wish::target) continue;
      places.push_back(place);
      const ColumnKind kind = result_.columns.emplace_back(sorted_out(place)).report.kind;
      if (kind == ColumnKind::number || kind == ColumnKind::boolean) numeric.push_back(place);
    }
    if (numeric_target_) numeric.push_back(*numeric_target_);
    std::vector<Reading> numbers = numbers_in(cells_, numeric);
    for (size_t k = 0, next = 0; k < places.size(); ++k) {
      EncodedColumn& column = result_.columns[k];
      const ColumnKind kind = column.report.kind;
      if (kind == ColumnKind::left_out) continue;
      const size_t before = result_.features.size();
      Reading reading = kind == ColumnKind::category ? Reading()
                        : kind == ColumnKind::date ? dates_in(cells_, places[k], column.date_order)
                                                   : std::move(numbers[next++]);
      kind == ColumnKind::category ? fit_categories(column, places[k])
                                   : fit_numbers(column, places[k], reading);
      column.report.inputs = static_cast<int64_t>(result_.features.size() - before);
      if (column.report.inputs == 0) continue;
      // This refuses two columns of one name, which another table could not tell apart.
      static_cast<void>(cells_.names.place_of(column.report.name));
      Reading& own = training_values_.emplace_back();
      for (const int64_t row : rows_) own.push_back(reading.empty() ? 0 : reading[row]);
    }
    if (result_.features.empty())
      cells_.refuse(
          {"has no column to learn from: each is ignored, empty, constant or nearly unique"});
    standardize();
    return std::move(result_);
  }

 private:
  void wish(const std::vector<std::string>& names, Wish wanted) {
    for (const std::string& name : names) {
      Wish& own = wishes_[cells_.names.place_of(name)];
      if (own != Wish::none && own != wanted)
        cells_.refuse({"has two options for column \"", name, "\""});
      own = wanted;
    }
  }

  void fit_target(size_t place) {
    wishes_[place] = Wish::target;
    result_.target = cells_.names.all[place];
    Labels labels;
    for (size_t row = 0; row < cells_.size(); ++row) {
      if (!is_missing(cells_.cell(row, place))) {
        labels.add(cells_.cell(row, place), cells_.lines[row]);
      } else if (!cells_.is_empty[row]) {
        is_plain_ = false;
      }
    }
    if (labels.all.empty()) cells_.refuse({"has no value in its target, \"", result_.target, "\""});
    if (!options_.classes && labels.are_numbers()) {
      numeric_target_ = place;
      return;
    }
    if (const auto doubt = options_.classes ? std::nullopt : labels.doubt(result_.target))
      cells_.refuse({*doubt});
    for (const size_t k : labels.sorted()) result_.classes.push_back(labels.all[k].cell);
  }

  static void leave_out(EncodedColumn& column, const char* reason) {
    column.report = {column.report.name, ColumnKind::left_out, 0, join("left out: ", reason)};
  }

  /// With its kind, and the start of the words for it.
  EncodedColumn sorted_out(size_t place) {
    EncodedColumn column{{cells_.names.all[place]}};
    const Wish wish = wishes_[place];
    if (wish == Wish::ignore || (wish == Wish::none && column.report.name.empty())) {
      leave_out(column, wish == Wish::ignore ? "ignored" : "it has no name");
      return column;
    }
    const Census census(cells_, place);
    const ColumnKind kind = column.report.kind = wish == Wish::categorical ? ColumnKind::category
                                                 : wish == Wish::none      ? census.kind()
                                                                           : ColumnKind::number;
    is_plain_ = is_plain_ && census.is_plain();
    column.takes_any_text = wish >= Wish::numeric;
    column.report.treatment = kind == ColumnKind::boolean ? "boolean"
                              : kind == ColumnKind::date  ? "date"
                              : census.has_percent        ? "percentage"
                                                          : "number";
    return column;
  }

  void add(Form form, double fill = 0, double centre = 0, double spread = 1) {
    result_.features.push_back({form, training_values_.size(), fill, centre, spread});
  }

  void fit_categories(EncodedColumn& column, size_t place) {
    Labels labels;
    for (const int64_t row : rows_) labels.add(category_of(cells_.cell(row, place)), 0);
    std::vector<std::pair<int64_t, std::string>> ranked;  // the commonest first
    size_t filled = 0, distinct = 0;
    for (const auto& [cell, line, count] : labels.all) {
      filled += cell.empty() ? 0 : count;
      distinct += cell.empty() ? 0 : 1;
      if (count >= options_.min_count) ranked.emplace_back(-count, cell);
    }
    if (labels.all.size() == 1) return leave_out(column, "it is constant");
    if (wishes_[place] == Wish::none && distinct > few_values && 2 * distinct > filled)
      return leave_out(column, "nearly unique text");
    if (ranked.empty()) return leave_out(column, "each of its values is rare");
    std::ranges::sort(ranked);
    ranked.resize(std::min(ranked.size(), most_categories));
    for (const auto& [count, name] : ranked) {
      add(Form::equals, 0, static_cast<double>(column.categories.size()));
      column.categories.push_back(name);
    }
    const size_t pooled = labels.all.size() - ranked.size();
    column.report.treatment = join(ranked.size(), ranked.size() == 1 ? " category" : " categories");
    if (pooled == 0) return;
    add(Form::equals, 0, -1);
    column.report.treatment += join("; ", pooled, " rare pooled");
  }

  void fit_numbers(EncodedColumn& column, size_t place, const Reading& reading) {
    data::ColumnReport& report = column.report;
    for (size_t row = 0; row < reading.size() && report.stray.empty(); ++row) {
      if (std::isnan(reading[row]) && !is_no_value(cells_.cell(row, place)))
        report.stray = cells_.place(row, place);
    }
    column.takes_any_text = column.takes_any_text || !report.stray.empty();
    Reading present;
    for (const int64_t row : rows_) {
      if (!std::isnan(reading[row])) present.push_back(reading[row]);
    }
    if (present.empty()) return leave_out(column, "it is empty");
    const size_t missing = rows_.size() - present.size();
    const double median = quantile(present, 0.5);
    const bool varies = distance_from(median, present, 0) > 0;
    if (!varies && missing == 0 && !keeps_plain()) return leave_out(column, "it is constant");
    if (report.kind == ColumnKind::date) {
      fit_dates(report, present, median);
    } else if (varies || missing == 0) {
      Reading all = reading;
      std::erase_if(all, [](double x) { return std::isnan(x); });
      report.looks_like_id = wishes_[place] == Wish::none && looks_like_id(report.name, all);
      fit_amounts(report, wishes_[place], present, median);
    }
    if (missing == 0) return;
    add(Form::is_missing);
    report.treatment += join("; ", missing, " missing filled in and flagged");
  }

  void fit_amounts(data::ColumnReport& report, Wish wish, const Reading& present, double median) {
    const double typical = distance_from(median, present, 0.5);
    double squares = 0;
    for (const double x : present) squares += typical > 0 ? std::pow((x - median) / typical, 2) : 0;
    const double tails = std::sqrt(squares / static_cast<double>(present.size()));
    const bool is_heavy = wish == Wish::none && tails > heavy_tails;
    report.has_heavy_tails = is_heavy && keeps_plain();
    if (wish != Wish::logarithmic && (!is_heavy || keeps_plain())) return add(Form::value, median);
    // Amounts that are never negative tend to spread over magnitudes from 0, and others from their
    // middle.
    const auto [least, greatest] = std::ranges::minmax(present);
    const double spread = least >= 0 ? distance_from(0, present, 0.01) : typical;
    add(Form::logarithm, median, least >= 0 ? 0 : median,
        std::max({spread, greatest * 1e-200, -least * 1e-200, 1e-300}));
    const bool keeps_amount = is_heavy && tails < extreme_tails;
    if (keeps_amount) add(Form::value, median);
    report.treatment += keeps_amount ? " and its logarithm, for heavy tails" : " as its logarithm";
  }

  /// The trend, and a sine and a cosine for each cycle that the dates go through.
  void fit_dates(data::ColumnReport& report, const Reading& present, double median) {
    add(Form::value, median);
    const auto [least, greatest] = std::ranges::minmax(present);
    const bool has_times =
        std::ranges::any_of(present, [](double x) { return x != std::floor(x); });
    for (const auto& [period, name] :
         {std::pair(365.2425, "season"), {7, "weekday"}, {1, "hour"}}) {
      if (period == 1 ? !has_times : greatest - least < period) continue;
      for (const double start : {0.0, period / 4})
        add(Form::wave, median, -start, period / (2 * std::numbers::pi));
      report.treatment += join(", ", name);
    }
  }

  /// Amounts get mean 0, and deviation 1 among those that are there. The other forms lie within 1.
  void standardize() {
    std::vector<Feature>& features = result_.features;
    std::multimap<Form, Feature> by_form;  // Clang warns of libstdc++ 12's stable_sort
    for (const Feature& feature : features) by_form.emplace(feature.form, feature);
    features.clear();
    for (const auto& [form, feature] : by_form) features.push_back(feature);
    const auto amounts =
        std::ranges::count_if(features, [](const Feature& each) { return each.form < Form::wave; });
    result_.shift = zeros({features.size()}, f64);
    result_.scale = ones({features.size()}, f64);
    if (amounts == 0) return;
    Reading shares;
    for (const Feature& each : std::span(features).first(amounts)) {
      const auto there = std::ranges::count_if(training_values_[each.source],
                                               [](double x) { return !std::isnan(x); });
      shares.push_back(static_cast<double>(there) / static_cast<double>(rows_.size()));
    }
    const Tensor x =
        result_.unscaled(matrix_of(std::exchange(training_values_, {}), rows_.size()), amounts);
    const Tensor deviation = stddev(x, 0, {.correction = 0}) / sqrt(tensor(shares));
    result_.shift.set({slice(0, amounts)}, mean(x, 0));
    result_.scale.set({slice(0, amounts)}, where(deviation > 0, deviation, 1));
  }

  [[nodiscard]] bool keeps_plain() const { return options_.keep_plain && is_plain_; }

  const TextCells& cells_;
  const data::EncoderOptions& options_;
  std::vector<Wish> wishes_;  // by column
  std::vector<int64_t> rows_;
  std::optional<size_t> numeric_target_;
  bool is_plain_ = true;
  std::vector<Reading> training_values_;  // of the columns that are kept
  Encoding result_;
};

}  // namespace

Encoding fit_encoding(const data::TextTable& table, const data::EncoderOptions& options) {
  return Fitter(table, options).fit();
}

}  // namespace reel::detail
