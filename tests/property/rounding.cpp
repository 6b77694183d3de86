#include "rounding.h"

#include <cfloat>
#include <cstring>

#include "text.h"

namespace reel::property {

namespace {

/// An element that differs by more than the `allowed` rounding of one op.
struct Doubt {
  size_t tensor, at;
  double allowed;
};

bool are_same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

void add_doubts(std::vector<Doubt>& doubts, size_t k, const Values& got, const Values& wanted,
                bool has_f32) {
  const double epsilon = !is_floating(got.dtype)       ? 0
                         : got.dtype == f32 || has_f32 ? FLT_EPSILON
                                                       : DBL_EPSILON;
  const double *a = got.numbers.data(), *b = wanted.numbers.data();
  const size_t count = got.numbers.size();
  // Gradients that cancel to 0 leave a rest of the size of their terms.
  double typical = 0.1;
  for (size_t at = 0; at < count; ++at)
    typical += std::fabs(b[at]) < 1e3 ? std::fabs(b[at]) / static_cast<double>(count) : 0;
  for (size_t at = 0; at < count; ++at) {
    if (are_same(a[at], b[at])) continue;
    const double allowed = 16 * epsilon * (typical + (std::isfinite(b[at]) ? std::fabs(b[at]) : 0));
    if (!(std::fabs(a[at] - b[at]) <= allowed)) doubts.push_back({k, at, allowed});
  }
}

/// Drops the doubts about elements that noise has `moved` about as far.
void drop_explained(std::vector<Doubt>& doubts, const std::vector<Values>& got,
                    const std::vector<Values>& wanted, const std::vector<Values>& moved) {
  // A chaotic program loses the digits of other elements each time.
  std::vector<size_t> lost(wanted.size());
  for (size_t k = 0; k < wanted.size(); ++k) {
    const double *b = wanted[k].numbers.data(), *near = moved[k].numbers.data();
    for (size_t at = 0; at < wanted[k].numbers.size(); ++at)
      lost[k] += std::fabs(near[at] - b[at]) > 0.1 * (std::fabs(b[at]) + 0.1);
  }
  std::erase_if(doubts, [&, count = doubts.size()](const Doubt& d) {
    if (lost[d.tensor] > 4 * count && lost[d.tensor] > 50) return true;
    const double a = got[d.tensor].numbers[d.at], b = wanted[d.tensor].numbers[d.at],
                 near = moved[d.tensor].numbers[d.at];
    if (are_same(near, b)) return false;
    const bool has_no_digits =
        !std::isfinite(near) || !std::isfinite(b) || std::fabs(near - b) > 0.5 * std::fabs(b);
    return has_no_digits || std::fabs(a - b) <= 8 * d.allowed + 8 * std::fabs(near - b);
  });
}

}  // namespace

Values::Values(const Tensor& x) : shape(x.shape()), dtype(x.dtype()) {
  const NoGrad no_grad;
  const Tensor all =
      contiguous(x.dtype() == i64 ? remainder(x, int64_t{1} << 52).to(f64) : x.to(f64));
  numbers.assign(all.data<double>().begin(), all.data<double>().end());
}

bool Values::operator==(const Values& other) const {
  return numbers.size() == other.numbers.size() &&
         (numbers.empty() ||
          std::memcmp(numbers.data(), other.numbers.data(), 8 * numbers.size()) == 0);
}

std::string difference(const std::vector<Values>& got, const std::vector<Values>& wanted,
                       const NoisyRun& noisy, bool has_f32) {
  if (got.size() != wanted.size())
    return text("count: ", got.size(), " tensors, not ", wanted.size());
  std::vector<Doubt> doubts;
  for (size_t k = 0; k < got.size(); ++k) {
    if (got[k].shape != wanted[k].shape || got[k].dtype != wanted[k].dtype)
      return text("form: tensor ", k, " is ", got[k].dtype, got[k].shape, ", not ", wanted[k].dtype,
                  wanted[k].shape);
    add_doubts(doubts, k, got[k], wanted[k], has_f32);
  }
  for (int trial = 0; trial < 24 && !doubts.empty(); ++trial) {
    const std::vector<Values> moved = noisy(trial);
    if (moved.size() != wanted.size()) return "";  // the noise has made it throw
    drop_explained(doubts, got, wanted, moved);
  }
  if (doubts.empty()) return "";
  const auto [k, at, allowed] = doubts[0];
  const double a = got[k].numbers[at], b = wanted[k].numbers[at];
  return text(std::isfinite(a) && std::isfinite(b) ? "value" : "finiteness", ": element ", at,
              " of tensor ", k, " (", got[k].dtype, got[k].shape, ") is ", a, ", not ", b, "; ",
              doubts.size(), " differ");
}

}  // namespace reel::property
