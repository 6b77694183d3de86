// Hager and Zhang, "Algorithm 851: CG_DESCENT" (2006), with their labels. The interval [low, high]
// always has a low end that descends from no higher than the origin, and a high end that ascends.
#include <optional>

#include "searches/common.h"

namespace reel::optim {
namespace {

using namespace detail;

class Search {
 public:
  Search(const HagerZhang& settings, Line& line)
      : settings_(settings), line_(line), origin_(line.origin()), low_(origin_), best_(origin_) {}

  double run(double step) {
    bracket(step);
    while (!is_over()) {
      const double width = high_.step - low_.step;
      double_secant();
      if (high_.step - low_.step > 0.66 * width) update((low_.step + high_.step) / 2);  // L2
      if (high_.step - low_.step <= 1e-10 * high_.step) break;
    }
    return accepted_.value_or(best_.step);
  }

 private:
  [[nodiscard]] bool is_over() const { return accepted_ || trials_ >= most_trials; }
  [[nodiscard]] bool is_low(const Point& p) const {
    return p.value <= origin_.value + line_.noise();
  }

  Point trial(double step) {
    ++trials_;
    const Point p = line_.point(step);
    const bool decreases = p.value - origin_.value <= settings_.delta * step * origin_.slope;  // T1
    const bool seems_to = is_low(p) && p.slope <= (2 * settings_.delta - 1) * origin_.slope;   // T2
    const bool is_far_enough =
        p.slope >= settings_.sigma * origin_.slope || step == line_.max_step();
    if ((decreases || seems_to) && is_far_enough) accepted_ = step;
    if (p.value < best_.value) best_ = p;
    return p;
  }

  /// U1 to U3: takes a point into the interval, and backs off from one that is high yet descends.
  void take(Point p) {
    double top = p.step;
    for (int failures = 0; !(p.slope >= 0) && !is_over();) {
      if (is_low(p)) {
        low_ = p;
        if (p.step == top) return;
      } else {
        top = p.step;
      }
      failures = std::isinf(p.value) ? failures + 1 : 0;
      p = trial(low_.step + (top - low_.step) * retreat(std::max(failures - 1, 0)));
    }
    high_ = p;
  }

  void update(double step) {
    if (!is_over() && step > low_.step && step < high_.step) take(trial(step));
  }

  /// B1 to B3.
  void bracket(double step) {
    for (; high_.step == 0 && !is_over(); step = std::min(5 * step, line_.max_step()))
      take(trial(step));
  }

  static double secant(const Point& a, const Point& b) {
    return a.step + (b.step - a.step) * (a.slope / (a.slope - b.slope));
  }

  /// S1 to S4.
  void double_secant() {
    const Point low = low_, high = high_;
    const double step = secant(low, high);
    update(step);
    if (step == high_.step) update(secant(high, high_));
    if (step == low_.step) update(secant(low, low_));
  }

  const HagerZhang& settings_;
  Line& line_;
  Point origin_, low_, best_, high_;
  std::optional<double> accepted_;
  int trials_ = 0;
};

}  // namespace

double HagerZhang::operator()(Line& line, double first_step) const {
  if (!(delta > 0 && delta < 0.5 && sigma >= delta && sigma < 1)) {
    fail("HagerZhang", "needs 0 < delta < 0.5 and delta <= sigma < 1, got ", delta, " and ", sigma);
  }
  const double step = opening_step("HagerZhang", line, first_step);
  return step > 0 ? Search(*this, line).run(step) : 0;
}

}  // namespace reel::optim
