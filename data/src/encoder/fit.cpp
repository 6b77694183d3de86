// Decides what to do with each column. What a column holds is told from all rows, so that each can
// be read; all statistics come from the training rows.
#include <reel/ops.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <set>

#include "encoder/categories.h"
#include "encoder/encoding.h"
#include "text/amounts.h"
#include "text/cells.h"
#include "text/census.h"
#include "text/ids.h"
#include "text/labels.h"
#include "text/numbers.h"
#include "text/unicode.h"

namespace reel::detail::table {
namespace {

using data::ColumnKind;
using Form = Feature::Form;

constexpr size_t most_categories = 256;
/// With fewer rows, any column of whole numbers may have a new one in each.
constexpr size_t fewest_ids = 10;
/// Tails are heavy where the standard deviation is so many times the typical deviation. The bulk of
/// the rows would then all look alike.
constexpr double heavy_tails = 10;
/// Up to here the amount itself stays too, since a target is often in proportion to it.
constexpr double extreme_tails = 100;

/// What the options say of a column.
enum class Wish : uint8_t { none, target, ignore, categorical, numeric, logarithmic };

double quantile(NumberColumn& values, double share) {
  const auto place =
      values.begin() + static_cast<ptrdiff_t>(share * static_cast<double>(values.size()));
  std::ranges::nth_element(values, place);
  return *place;
}

/// How far from `centre` that share of the other values lies; 0 if there are none.
double distance_from(double centre, NumberColumn values, double share) {
  std::erase(values, centre);
  for (double& each : values) each = std::abs(each - centre);
  return values.empty() ? 0 : quantile(values, share);
}

/// Whether it is two capitals, as the code of a country or a region is.
bool is_pair_of_capitals(const std::string& text) {
  return text.size() == 2 && std::ranges::all_of(text, [](char c) { return c >= 'A' && c <= 'Z'; });
}

class Fitter {
 public:
  Fitter(const data::TextTable& table, const data::EncoderOptions& options)
      : cells_(TextCells::of(table)),
        options_(options),
        wishes_(cells_.columns.size()),
        rows_(options.training_rows) {
    result_.gaps = cells_.gaps;
    wish(options.ignore, Wish::ignore);
    wish(options.categorical, Wish::categorical);
    wish(options.numeric, Wish::numeric);
    wish(options.logarithmic, Wish::logarithmic);
    const bool has_target = !trimmed(options.target).empty();
    if (has_target) fit_target(table.column(options.target));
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
    const NumberReader numbers(cells_, cells_.gaps, numeric);
    if (numeric_target_) {
      const NumberColumn targets = numbers.read(*numeric_target_, result_.target_unit).values;
      refuse_codes(cells_, *numeric_target_, targets, cells_.gaps, false);
    }
    for (size_t k = 0; k < places.size(); ++k) {
      EncodedColumn& column = result_.columns[k];
      const ColumnKind kind = column.report.kind;
      if (kind == ColumnKind::left_out) continue;
      const size_t before = result_.features.size();
      NumberColumn reading;
      if (kind == ColumnKind::category) {
        fit_categories(column, places[k]);
      } else {
        reading = kind == ColumnKind::date ? read_dates(column, places[k])
                                           : numbers.read(places[k], column.unit).values;
        note_strays(column, places[k], reading);
        fit_numbers(column, places[k], reading);
      }
      column.report.inputs = static_cast<int64_t>(result_.features.size() - before);
      if (column.report.inputs == 0) continue;
      // This refuses two columns of one name, which another table could not tell apart.
      static_cast<void>(cells_.names.place_of(column.report.name));
      NumberColumn& own = training_values_.emplace_back();
      for (const int64_t row : rows_) own.push_back(reading.empty() ? 0 : reading[row]);
    }
    if (!faults_.empty()) cells_.refuse({faults_});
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
    const Census census(cells_, place);
    const std::vector<int64_t> rows =
        cells_.rows_with(place, cells_.gaps, census.is_mostly_numbers());
    if (rows.empty()) cells_.refuse({"has no value in its target, \"", result_.target, "\""});
    if (rows_.empty()) rows_ = rows;
    const bool is_numeric = options_.task == data::Task::automatic
                                ? census.is_numeric_target()
                                : options_.task == data::Task::regression;
    if (options_.classes || !is_numeric) return fit_classes(place, rows);
    numeric_target_ = place;
    result_.target_unit = census.unit();
  }

  void fit_classes(size_t place, const std::vector<int64_t>& rows) {
    Labels labels;
    for (const int64_t row : rows) labels.add(composed(cells_.cell(row, place)), cells_.lines[row]);
    if (const auto doubt = options_.classes ? std::nullopt : labels.doubt(result_.target))
      cells_.refuse({*doubt});
    std::set<std::string> numbers;  // since 1 and 1.0 are one class
    for (const size_t k : labels.sorted()) {
      const std::string& name = labels.all[k].cell;
      if (options_.classes || !with_either_mark(name) ||
          numbers.insert(category_of(name, cells_.gaps, result_.version)).second)
        result_.classes.push_back(name);
    }
    if (cells_.gaps.is_settled("NA") || !std::ranges::all_of(result_.classes, is_pair_of_capitals))
      return;
    for (size_t row = 0; row < cells_.size(); ++row) {
      if (cells_.cell(row, place) != "NA") continue;
      cells_.refuse({cells_.place(row, place), " may be a gap, or a class like ",
                     result_.classes[0],
                     "; list it as missing or as not_missing (reel-train's --missing NA or "
                     "--not-missing NA)"});
    }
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
    if (kind == ColumnKind::number) column.unit = census.unit();
    column.takes_any_text = wish >= Wish::numeric;
    column.report.treatment = kind == ColumnKind::boolean ? "boolean"
                              : kind == ColumnKind::date  ? "date"
                              : column.unit == "%"        ? "percentage"
                              : column.unit.empty()       ? "number"
                                                          : "number in " + column.unit;
    return column;
  }

  void add(Form form, double fill = 0, double centre = 0, double spread = 1) {
    result_.features.push_back({form, training_values_.size(), fill, centre, spread});
  }

  void fit_categories(EncodedColumn& column, size_t place) {
    Labels labels;
    for (const int64_t row : rows_)
      labels.add(category_of(cells_.cell(row, place), cells_.gaps, result_.version), 0);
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

  NumberColumn read_dates(EncodedColumn& column, size_t place) {
    Dates dates = dates_in(cells_, place, cells_.gaps, column.date_form);
    if (dates.short_years) {
      const auto [first, last] = *dates.short_years;
      column.report.treatment +=
          first == last ? join(" in ", first) : join(" in the years ", first, " to ", last);
    }
    return std::move(dates.days);
  }

  /// A word among numbers or dates is a gap. A cell with a digit may mean a value, and is refused.
  void note_strays(EncodedColumn& column, size_t place, const NumberColumn& reading) {
    data::ColumnReport& report = column.report;
    for (size_t row = 0; row < reading.size(); ++row) {
      const std::string_view cell = cells_.cell(row, place);
      if (!std::isnan(reading[row]) || cells_.gaps.is_no_value(cell)) continue;
      if (report.stray.empty()) report.stray = cells_.place(row, place);
      if (column.takes_any_text) break;
      if (!has_digit(cell)) {
        column.gap_words.insert(folded(cell));
        continue;
      }
      faults_ += join(
          faults_.empty() ? "" : "\n", cells_.place(row, place),
          complaint_about(cell, report.kind, column.unit), ". Or take the column as ",
          report.kind == ColumnKind::date ? "" : "numeric, with all text missing (--numeric), as ",
          "categorical (--categorical), or ignore it (--ignore)");
      break;
    }
    if (report.kind == ColumnKind::number && !column.takes_any_text)
      refuse_codes(cells_, place, reading, cells_.gaps, false);
  }

  /// Whether it has a new whole number in each row, and is named like an id.
  static bool is_id(data::ColumnReport& report, NumberColumn values) {
    std::erase_if(values, [](double x) { return std::isnan(x); });
    if (values.size() < fewest_ids && !is_saved_index(report.name)) return false;
    if (!are_new_whole_numbers(values)) return false;
    report.looks_like_id = looks_like_count(values);
    return is_named_like_id(report.name);
  }

  void fit_numbers(EncodedColumn& column, size_t place, const NumberColumn& reading) {
    data::ColumnReport& report = column.report;
    NumberColumn present;
    for (const int64_t row : rows_) {
      if (!std::isnan(reading[row])) present.push_back(reading[row]);
    }
    if (present.empty()) return leave_out(column, "it is empty");
    const size_t missing = rows_.size() - present.size();
    const double median = quantile(present, 0.5);
    const auto [least, greatest] = std::ranges::minmax(present);
    const bool varies = !is_constant(least, greatest);
    if (!varies && missing == 0) return leave_out(column, "it is constant");
    if (report.kind == ColumnKind::date) {
      fit_dates(report, present, median);
    } else if (varies) {
      if (wishes_[place] == Wish::none && is_id(report, reading))
        return leave_out(column, "it is an id");
      fit_amounts(report, wishes_[place], present, median);
    }
    if (missing == 0) return;
    add(Form::is_missing);
    report.treatment += join("; ", missing, " missing filled in and flagged");
  }

  void fit_amounts(data::ColumnReport& report, Wish wish, const NumberColumn& present,
                   double median) {
    const double typical = distance_from(median, present, 0.5);
    double squares = 0;
    for (const double x : present) squares += typical > 0 ? std::pow((x - median) / typical, 2) : 0;
    const double tails = std::sqrt(squares / static_cast<double>(present.size()));
    const bool is_heavy = wish == Wish::none && tails > heavy_tails;
    if (wish != Wish::logarithmic && !is_heavy) return add(Form::value, median);
    // Amounts that are never negative tend to spread over magnitudes from 0, and others from their
    // middle.
    const auto [least, greatest] = std::ranges::minmax(present);
    const double spread = least >= 0 ? distance_from(0, present, 0.01) : typical;
    add(Form::logarithm, median, least >= 0 ? 0 : median,
        std::max({spread, greatest * 1e-200, -least * 1e-200, 1e-300}));
    // Many values close to the median, such as the sunshine of nights, make no tail extreme.
    const bool keeps_amount =
        is_heavy && tails * typical < extreme_tails * distance_from(median, present, 0.75);
    if (keeps_amount) add(Form::value, median);
    report.treatment += keeps_amount ? " and its logarithm, for heavy tails" : " as its logarithm";
  }

  /// The trend, and a sine and a cosine for each cycle that the dates go through, or for
  /// half a year.
  void fit_dates(data::ColumnReport& report, const NumberColumn& present, double median) {
    add(Form::value, median);
    const auto [least, greatest] = std::ranges::minmax(present);
    const bool has_times =
        std::ranges::any_of(present, [](double x) { return x != std::floor(x); });
    for (const auto& [period, name] :
         {std::pair(365.2425, "season"), {7, "weekday"}, {1, "hour"}}) {
      if (period == 1 ? !has_times : greatest - least < std::min(period, 180.0)) continue;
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
    NumberColumn shares;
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

  const TextCells& cells_;
  const data::EncoderOptions& options_;
  std::vector<Wish> wishes_;  // by column
  std::vector<int64_t> rows_;
  std::optional<size_t> numeric_target_;
  std::string faults_;                         // a line for each column
  std::vector<NumberColumn> training_values_;  // of the columns that are kept
  Encoding result_;
};

}  // namespace

Encoding fit_encoding(const data::TextTable& table, const data::EncoderOptions& options) {
  return Fitter(table, options).fit();
}

}  // namespace reel::detail::table
