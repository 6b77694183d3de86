#include <cmath>

#include "support/helpers.h"

namespace reel::test {
namespace {

using namespace optim;

Line line_of(const Function& phi, double max_step = HUGE_VAL) {
  return {phi, scalar(0.0).to(device()), scalar(1.0), max_step};
}

TEST(Line, EvaluatesOnceAStepWithOneHostReadAndNoNeedlessBackwardPass) {
  int forwards = 0, backwards = 0;
  const auto forward = [&](const Tensors& in) {
    ++forwards;
    return Forward{in, [&](const Tensors& g) { return ++backwards, g; }};
  };
  Line line =
      line_of([&](const Tensor& a) { return square(custom_op("counted", {a}, forward)[0] - 3); });
  const int64_t reads = stats(device()).host_reads;
  EXPECT_EQ(line.value(1), 4);
  EXPECT_EQ(line.value(1), 4);
  EXPECT_EQ(line.point(2).slope, -2);
  EXPECT_LE(stats(device()).host_reads, reads + 2);
  EXPECT_EQ(backwards, 2);
  EXPECT_EQ(line.point(1).slope, -4);
  EXPECT_EQ(line.value(0), 9);
  EXPECT_TRUE(forwards == 3 && backwards == 3 && line.evaluations() == 2);
}

TEST(Line, CallsNanInfinityAndANumericalErrorTooFar) {
  Line line =
      line_of([](const Tensor& a) { return cholesky(reshape(3 - a, {1, 1})) + log(1 - a); });
  for (const double step : {1, 2, 4}) EXPECT_EQ(line.value(step), HUGE_VAL);
  EXPECT_TRUE(std::isnan(line.point(4).slope));
  EXPECT_ERROR("the direction must have shape []", Line(square, scalar(1.0), ones({2})));
}

TEST(Searches, MeetTheirConditionsFromAnyFirstStep) {
  const Function lines[] = {
      [](const Tensor& a) { return -a / (a * a + 2); },
      [](const Tensor& a) { return pow(a + 0.004, 5.0) - 2 * pow(a + 0.004, 4.0); },
      [](const Tensor& a) { return exp(20 * a) - 100 * a; },
      [](const Tensor& a) { return -log(1 - a) - 50 * a; }};
  for (const Function& phi : lines) {
    for (const double first : {1e-6, 1e-2, 1.0, 1e4}) {
      SCOPED_TRACE(testing::Message() << "line " << &phi - lines << " from " << first);
      Line line = line_of(phi);
      const Point origin = line.origin();
      const auto decreases = [&](const Point& p, double c1) {
        return p.step > 0 && p.value <= origin.value + c1 * p.step * origin.slope;
      };
      for (const bool interpolate : {false, true})
        EXPECT_TRUE(decreases(line.point(Armijo{0.1, 0.5, interpolate}(line, first)), 0.1));
      const Point strong = line.point(StrongWolfe{0.1, 0.1}(line, first)),
                  weak = line.point(HagerZhang{}(line, first));
      EXPECT_TRUE(decreases(strong, 0.1) && std::abs(strong.slope) <= -0.1 * origin.slope);
      EXPECT_TRUE(decreases(weak, 0) && weak.slope >= 0.9 * origin.slope);
    }
  }
}

TEST(Searches, StopAtTheBoundAndGiveUpOnAnAscent) {
  for (LineSearch search : std::vector<LineSearch>{Armijo{}, StrongWolfe{}, HagerZhang{}}) {
    Line bounded = line_of(neg, 0.25), ascent = line_of(exp);
    Line lying = line_of([](const Tensor& a) { return 1 + 2 * a.detach() - a; });
    EXPECT_EQ(search(bounded, 1), 0.25);
    EXPECT_EQ(search(ascent, 1), 0);
    EXPECT_EQ(search(lying, 1), 0);
    EXPECT_LT(lying.evaluations(), 60);
  }
  Line line = line_of(neg);
  EXPECT_ERROR("StrongWolfe: needs c1 <= c2", StrongWolfe{0.5, 0.1}(line, 1));
  EXPECT_ERROR("Armijo: shrink must lie between 0 and 1", Armijo{.shrink = 1}(line, 1));
}

}  // namespace
}  // namespace reel::test
