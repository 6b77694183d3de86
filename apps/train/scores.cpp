#include "scores.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

namespace train {
namespace {

using namespace reel;

constexpr int64_t most_classes_shown = 40;

std::string percent(double share) {
  return text(std::fixed, std::setprecision(2), 100 * share, "%");
}
std::string decimals(double value) {
  return std::isfinite(value) ? text(std::fixed, value) : "none";
}
std::string amount(double value) { return text(std::setprecision(6), value); }

/// The chance that a positive row scores above a negative one, with ties as half: Mann and
/// Whitney's U.
double area_under_curve(const Tensor& scores, const Tensor& is_positive) {
  const Tensor negatives = sort(scores[~is_positive]).values, positives = scores[is_positive];
  const Tensor below =
      searchsorted(negatives, positives) + searchsorted(negatives, positives, {.right = true});
  return mean(below.to(f64)).item() / 2 / static_cast<double>(negatives.numel());
}

std::string on_one_line(std::string name) {
  std::ranges::replace_if(name, [](unsigned char c) { return c < ' '; }, ' ');
  return name;
}

}  // namespace

Scores::Scores(const Encoding& encoding, const Tensor& outputs, const Tensor& targets)
    : encoding_(encoding), count_(outputs.size(0)) {
  encoding.has_classes() ? score_classes(outputs.to(f64), targets)
                         : score_amounts(outputs.to(f64), targets);
}

// Balanced accuracy and AUC are means over the classes that the data has.
void Scores::score_classes(const Tensor& logits, const Tensor& targets) {
  const Tensor guesses = argmax(logits, 1), log_chances = log_softmax(logits, 1);
  truths_ = targets.to_vector<int64_t>();
  guesses_ = guesses.to_vector<int64_t>();
  double recalls = 0, areas = 0, variance = 0, present = 0, ranked = 0;
  std::vector<double> counts;  // from the classes that the model lacks
  for (int64_t k = -1; k < logits.size(1); ++k) {
    const Tensor is_own = targets == k;
    const double count = counts.emplace_back(sum(is_own).item());
    if (count == 0) continue;
    ++present;
    recalls += sum(is_own & (guesses == k)).item() / count;
    const double share = mean(guesses == k).item();
    variance += share * (1 - share) / count;  // of that recall, for guesses that know nothing
    if (k < 0 || count == static_cast<double>(count_)) continue;
    ++ranked;
    areas += area_under_curve(log_chances(slice(), k), is_own);
  }
  // A run of format version 1 does not know its commonest class, so the data's stands in.
  const Tensor shares =
      encoding_.constant.defined() ? encoding_.constant : tensor(counts)[slice(1)];
  const double of_commonest = counts[argmax(shares).item<size_t>() + 1];
  const double accuracy = mean((guesses == targets).to(f64)).item(),
               constant = of_commonest / static_cast<double>(count_);
  const double constant_recalls = of_commonest > 0 ? 1 : 0;
  rows_ = {{"accuracy", percent(accuracy), percent(constant)},
           {"balanced accuracy", percent(recalls / present), percent(constant_recalls / present)},
           {"AUC", decimals(areas / ranked), decimals(0.5 * ranked / ranked)}};
  const double lead = recalls - constant_recalls;
  if (lead > 2 * std::sqrt(variance) + 1e-9 || (accuracy == 1 && constant < 1)) return;
  verdict_ = "The model does no better than a constant predictor";
  if (lead > 1e-9) verdict_ += text(", within the noise of ", count_, " rows");
  if (constant > 0.8 && present > 1)
    verdict_ += ". The classes are uneven: train with --class-weight balanced";
}

void Scores::score_amounts(const Tensor& outputs, const Tensor& targets) {
  const Tensor usual =
      encoding_.constant.defined() ? encoding_.constant : encoding_.scaling.at("target_shift");
  const Tensor own = outputs - targets, constant = usual - targets;
  const double spread = mean(var(targets, 0, {.correction = 0})).item();
  const double own_square = mean(square(own)).item(),
               constant_square = mean(square(constant)).item();
  rows_ = {{"RMSE", amount(std::sqrt(own_square)), amount(std::sqrt(constant_square))},
           {"MAE", amount(mean(abs(own)).item()), amount(mean(abs(constant)).item())},
           {"R²", decimals(1 - own_square / spread), decimals(1 - constant_square / spread)}};
  if (own_square < 0.98 * constant_square) return;
  verdict_ = "The model does no better than a constant predictor";
  if (own_square < constant_square) verdict_ += ", to within 1% of the RMSE";
}

std::string Scores::beside_constant(const std::string& title) const {
  std::string table;
  const auto add = [&](const Row& row) {
    const int width = row.name.ends_with("²") ? 31 : 30;  // in bytes
    table += text(std::left, std::setw(width), row.name, std::right, std::setw(12), row.model,
                  std::setw(13), row.constant, "\n");
  };
  add({text(title, ", ", count_, count_ == 1 ? " row" : " rows"), "model", "constant"});
  std::ranges::for_each(rows_, add);
  return verdict_.empty() ? table : table + verdict_ + ".\n";
}

std::string Scores::confusion_matrix() const {
  const std::vector<std::string>& names = encoding_.class_names;
  if (names.empty()) return "";
  if (std::ssize(names) > most_classes_shown)
    return text("The confusion matrix is left out, as there are over ", most_classes_shown,
                " classes\n");
  std::vector counts(names.size() + 1, std::vector<int64_t>(names.size()));
  for (size_t k = 0; k < truths_.size(); ++k)
    ++counts[truths_[k] < 0 ? names.size() : truths_[k]][guesses_[k]];
  const std::string unseen = "(unseen)";
  const bool has_unseen = std::ranges::count(truths_, -1) > 0;
  size_t widest = has_unseen ? unseen.size() : 0;
  for (const std::string& name : names) widest = std::max(widest, name.size());
  const auto cell = [&](size_t column, const auto& value) {
    return text("  ",
                std::setw(static_cast<int>(std::max(names[column].size(), text(count_).size()))),
                value);
  };
  std::string table =
      "Confusion matrix, with a row for each true class and a column for each prediction\n" +
      std::string(widest, ' ');
  for (size_t column = 0; column < names.size(); ++column)
    table += cell(column, on_one_line(names[column]));
  for (size_t row = 0; row < names.size() + (has_unseen ? 1 : 0); ++row) {
    table += text("\n", std::left, std::setw(static_cast<int>(widest)),
                  row < names.size() ? on_one_line(names[row]) : unseen);
    for (size_t column = 0; column < names.size(); ++column)
      table += cell(column, counts[row][column]);
  }
  return table + "\n\n";
}

}  // namespace train
