#include <reel/internal/observer.h>
#include <reel/internal/transaction.h>

#include <reel/detail/flag.h>
#include <cmath>
#include <thread>

#include "support/helpers.h"

namespace reel::test {
namespace {

TEST(Tape, BackwardAccumulatesAndGradDoesNot) {
  const Variable x(tensor({1.0, 2.0}).to(device())), unused(ones({3}));
  EXPECT_FALSE(x.grad().defined());
  sum(x * x).backward();
  const Tensor first = x.grad();
  sum(3 * x).backward();
  const Tensors gradients = grad(sum(x), {x, unused});
  EXPECT_SAME(first, tensor({2.0, 4.0}));
  EXPECT_SAME(x.grad(), tensor({5.0, 7.0}));
  EXPECT_SAME(gradients[1], zeros({3}));
  x.zero_grad();
  EXPECT_FALSE(x.grad().defined());
}

TEST(Tape, UpdatesLeaveSnapshotsAndSavedValuesAlone) {
  const Variable x(tensor({3.0}));
  const Tensor before = x, loss = sum(square(x));
  x += 1;
  EXPECT_SAME(before, tensor({3.0}));
  EXPECT_SAME(grad(loss, x), tensor({6.0}));
  EXPECT_ERROR("the variable has shape [1], got [2]", x += ones({2}));
  x.assign(tensor({7.0F}));
  EXPECT_SAME(x, tensor({7.0}));
  EXPECT_FALSE(Variable(tensor({1})).requires_grad());
}

TEST(Tape, GradStopsAtAnInnerValueAndRunsOnlyWhatIsAskedFor) {
  const Variable x(scalar(2.0)), w(randn({50, 50}, f64));
  const Tensor y = x * x, z = y * y + sum(matmul(w, w));
  const int64_t before = stats().kernel_launches;
  EXPECT_EQ(grad(z, y, {.retain_graph = true}).item(), 8);
  EXPECT_LE(stats().kernel_launches - before, 4);
  EXPECT_EQ(grad(z, {y, x})[1].item(), 32);
}

TEST(Tape, NamesMisuse) {
  const Variable x(ones({3})), frozen(ones({3}), false);
  const Tensor loss = sum(exp(x));
  loss.backward({.retain_graph = true});
  loss.backward();
  const Tensor twice = x.grad();
  EXPECT_ERROR("retain_graph", (loss + sum(x)).backward());
  EXPECT_SAME(x.grad(), twice);
  EXPECT_ERROR("got shape [3]", exp(x).backward());
  EXPECT_ERROR("input 0 takes no gradient", grad(sum(x * frozen), frozen));
  const NoGrad no_grad;
  EXPECT_ERROR("not on the tape", sum(x).backward());
}

TEST(Tape, IsFreedWithItsValuesAndByBackward) {
  const int64_t at_first = stats().live_bytes;
  {
    const Variable x(ones({1000}));
    const Tensor loss = sum(sin(exp(x)));
    loss.backward();
    EXPECT_EQ(stats().live_bytes - at_first, 2 * 4000 + 4);
    sum(tanh(x)).backward({.create_graph = true});  // the gradient leads back to its variable
    EXPECT_TRUE(x.grad().requires_grad());
  }
  EXPECT_EQ(stats().live_bytes, at_first);
}

TEST(Tape, WalksAndFreesAnyDepthWithoutRecursion) {
  const Variable x(scalar(1.0));
  Tensor y = x;
  for (int k = 0; k < 300'000; ++k) y = y + x;
  EXPECT_EQ(grad(y, x).item(), 300'001);
  const auto same_again = [](const Tensors& in) {
    return Forward{in, [in](const Tensors& g) { return g; }};
  };
  for (int k = 0; k < 100'000; ++k) y = custom_op("same", {y}, same_again)[0];
}

TEST(Tape, ReplaysAGraphThatCrossesThreads) {
  const Variable x(scalar(3.0));
  Tensor y = x;
  for (int k = 0; k < 50; ++k) y = y + 0;
  std::jthread([&] { y = y * y; }).join();
  EXPECT_EQ(grad(y * x, x).item(), 27);
}

TEST(Tape, AnUntakenBranchPoisonsNoOrder) {
  const Variable x(tensor({-4.0, 0.0, 4.0}).to(device()));
  const Tensor slope = grad(sum(where(x > 0, log(sqrt(x)) / x, 3 * x)), x, {.create_graph = true});
  EXPECT_SAME(slope[slice(0, 2)], tensor({3.0, 3.0}));
  EXPECT_SAME(grad(sum(slope), x)[slice(0, 2)], tensor({0.0, 0.0}));
  const Function flat_spots[] = {[](const Tensor& t) { return vector_norm(t); },
                                 [](const Tensor& t) { return stddev(t); },
                                 [](const Tensor& t) { return logsumexp(t - HUGE_VAL); }};
  for (const Function& f : flat_spots)
    EXPECT_SAME(value_and_grad(f, zeros({3})).derivative, zeros({3}));
}

TEST(Tape, ProductsWithZerosHaveExactDerivatives) {
  const auto f = [](const Tensor& x) { return prod(x); };
  EXPECT_SAME(hessian(f, tensor({0.0, 0.0, 5.0})),
              tensor({{0.0, 5.0, 0.0}, {5.0, 0.0, 0.0}, {0.0, 0.0, 0.0}}));
}

TEST(Tape, DrawsItselfWithNamesKeptAsText) {
  const Variable x(ones({2, 3}));
  const Tensor y =
      custom_op("a\"]; \\N &lt;", {exp(x)}, [](const Tensors& in) { return Forward{in, {}}; })[0];
  const std::string dot = to_dot(sum(y));
  EXPECT_TRUE(holds(dot, R"(label="exp")"));
  EXPECT_TRUE(holds(dot, R"(label="Variable\nf32 [2, 3]")"));
  EXPECT_TRUE(holds(dot, R"(label="a\"]; \\N &amp;lt;")"));
}

TEST(Anomaly, NamesTheOpWhereANanIsBorn) {
  const Variable x(tensor({1.0, 0.0}).to(device()));
  const Tensor given = tensor({NAN});
  const DetectAnomaly detect;
  EXPECT_ERROR("log: made a NaN at [1]", log(x - 0.5));
  EXPECT_TRUE(isnan(exp(given)));
  EXPECT_ERROR("backward: the gradient of pow has a NaN", sum(pow(-2 - x, x)).backward());
  EXPECT_SAME(grad(sum(where(x > 0, log(x), 0)), x), tensor({1.0, 0.0}));
}

TEST(Cells, ATransactionHidesWritesUntilTheyAreCommitted) {
  const Variable x(scalar(1.0));
  detail::Writes writes;
  {
    const detail::Transaction transaction;
    x += 1;
    EXPECT_EQ(x.item(), 2);
    std::jthread([&] { EXPECT_EQ(x.item(), 1); }).join();
    writes = transaction.writes();
  }
  EXPECT_EQ(x.item(), 1);
  detail::commit(writes);
  EXPECT_EQ(x.item(), 2);
}

TEST(Cells, AnObserverSeesFlagsHostReadsAndPrimitives) {
  struct Log final : detail::Observer {
    std::string events;
    void on_apply(const detail::Call& call, std::span<const Tensor> /*outputs*/) override {
      events += about(call.prim).name;
    }
    void on_flag_read(const detail::Flag& /*flag*/, bool /*value*/) override { events += 'F'; }
    void on_host_read(const char* /*op*/, const Tensor& /*value*/) override { events += 'H'; }
  };
  const Variable x(scalar(1.0));
  Log log;
  (void)(exp(x) * 2).item();
  (void)rand({});
  EXPECT_EQ(log.events, "FexpmulHrandomadd");
}

TEST(Tape, SmallViewsOfViewsPassTheirGradientsOn) {
  const Variable x(randn({3, 4, 300}, f64).to(device()));
  const Tensor places = reshape(arange(3600), {3, 4, 300}).to(device());
  const Function views[] = {
      [](const Tensor& t) { return t[1][2][299]; },
      [](const Tensor& t) { return flip(transpose(t[2]), 0)[slice(5, 12, 3)]; },
      [](const Tensor& t) { return t(ellipsis, slice(1, {}, 2))[0][3][slice(4, 9, 4)]; },
      [](const Tensor& t) { return expand(t[0][1], {5, 300})(slice(1, 4), 7); }};
  for (const Function& view : views) {
    const Tensor picked = flatten(x)[view(places)];
    EXPECT_CLOSE(grad(sum(sin(view(x))), x), grad(sum(sin(picked)), x));
  }
  const Tensor row = x[1][2];
  EXPECT_SAME(grad(3 * row[7], row), (3 * (arange(300) == 7)).to(f64));
}

TEST(Tape, ATensorFilledFromItsOwnElementsHasTheRightGradient) {
  const Variable rate(scalar(1.01).to(device()));
  Tensor y = ones({200}, f64, device());
  for (int64_t i = 1; i < 200; ++i) y.set({i}, rate * y[i - 1]);
  EXPECT_CLOSE(grad(y[199], rate), scalar(199 * std::pow(1.01, 198)));
}

}  // namespace
}  // namespace reel::test
