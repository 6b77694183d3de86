// Each pass of a program, alone.
#include "codegen/routine.h"
#include "plan/plan.h"
#include "support/helpers.h"
#include "trace/tracer.h"

namespace reel::detail::compiler {
namespace {

using Body = std::function<Tensors(const Tensor& a, const Tensor& b)>;

/// The first result replaces the first input.
Graph traced(const Body& body, const Shape& shape = {64, 64}) {
  Graph graph =
      graph_of([&](const Tensors& x) { return body(x[0], x[1]); }, {randn(shape), randn(shape)});
  graph.results[0].replaces = 0;
  return graph;
}

Plan after(std::initializer_list<void (*)(Plan&)> passes, const Graph& graph) {
  Plan plan = lower(graph);
  for (const auto pass : passes) {
    pass(plan);
    EXPECT_EQ(flaw_of(plan), std::nullopt) << to_text(plan);
  }
  return plan;
}

std::string names(const Plan& plan) {
  std::string text;
  for (const PlanStep& step : plan.steps) text += (text.empty() ? "" : ", ") + name_of(step);
  return text;
}

#define TRACE(...)                                                                \
  traced([]([[maybe_unused]] const Tensor& a, [[maybe_unused]] const Tensor& b) { \
    return Tensors{__VA_ARGS__};                                                  \
  })

TEST(Passes, LoweringTurnsViewsIntoStrides) {
  const Plan plan = lower(TRACE(exp(transpose(a)[2]), flatten(transpose(b))));
  EXPECT_EQ(names(plan), "exp, copy");
  EXPECT_EQ(plan.steps[0].inputs[0].offset, 8);
  EXPECT_EQ(plan.steps[0].inputs[0].strides[0], 64);
}

TEST(Passes, SmallConstantsAreComputedOnce) {
  Graph graph = TRACE(a * exp(triu(ones({64, 64}))), exp(ones({1000, 1000})));
  precompute_constants(graph);
  EXPECT_EQ(names(lower(graph)), "mul, copy, exp");
}

TEST(Passes, DeadStepsGoUnlessTheyCanThrow) {
  const Graph graph = traced([](const Tensor& a, const Tensor& b) {
    const Tensors unused{exp(sin(a)), index_select(a, 0, tensor({int64_t{1}}))};
    return Tensors{cos(b)};
  });
  EXPECT_EQ(names(after({drop_dead_steps}, graph)), "gather, cos");
}

TEST(Passes, CommonStepsAreMergedAndNoOthers) {
  const Graph graph =
      TRACE(sum(2 * a, 0), sum(2 * a, 0), sum(2 * a, 1), mean(2 * a, 0), 3 * a, 2 * transpose(a));
  EXPECT_EQ(names(after({merge_common_steps}, graph)), "mul, sum, sum, sum, mul, mul");
}

TEST(Passes, AProductTakesInTheSumThatAloneUsesIt) {
  EXPECT_EQ(names(after({absorb_addends}, TRACE(matmul(a, b) + b[0], a + matmul(b, a)))),
            "matmul, matmul");
  const Graph shared = traced([](const Tensor& a, const Tensor& b) {
    const Tensor product = matmul(a, b);
    return Tensors{product + a, product};
  });
  EXPECT_EQ(names(after({absorb_addends}, shared)), "matmul, add");
}

TEST(Passes, ChainsFuseWithEachOtherAndWithAReduction) {
  const Plan plan = after({settle_results, fuse_chains, plan_memory},
                          TRACE(sum(square(flatten(exp(a) - sin(b))))));
  // The compiler chooses which operand of the difference comes first.
  EXPECT_TRUE(names(plan) == "exp+sin+sub+square+sum" || names(plan) == "sin+exp+sub+square+sum")
      << names(plan);
  EXPECT_EQ(plan.steps.size(), 1U);
  EXPECT_EQ(plan.workspace_bytes[0], 0);
}

TEST(Passes, AChainEndsWhereItsResultIsReadInAnotherOrder) {
  EXPECT_EQ(names(after({settle_results, fuse_chains}, TRACE(sin(flip(exp(-a), 0))))),
            "neg+exp, sin");
}

TEST(Passes, BiasAndActivationRunInsideTheProduct) {
  const Graph graph = traced(
      [](const Tensor& a, const Tensor& b) { return Tensors{nn::relu(matmul(a, b) + b[0])}; },
      {200, 200});
  EXPECT_EQ(names(after({absorb_addends, settle_results, fuse_chains, attach_epilogues}, graph)),
            "matmul+relu");
}

TEST(Passes, BuffersShareMemoryWhenTheirLivesAllow) {
  const Graph graph = TRACE(matmul(matmul(matmul(matmul(matmul(a, b), b), b), b), b));
  EXPECT_EQ(after({settle_results, plan_memory}, graph).workspace_bytes[0], 2 * 64 * 64 * 4);
}

TEST(Passes, AResultTakesOverOnlyAnInputThatIsDoneWith) {
  const auto overwrites = [](const Graph& graph) {
    const Plan plan = after({settle_results, fuse_chains, plan_memory}, graph);
    return plan.buffers[plan.results[0].view->buffer].input == 0;
  };
  EXPECT_TRUE(overwrites(TRACE(a - 2 * b)));
  EXPECT_FALSE(overwrites(TRACE(a - transpose(a))));
  EXPECT_FALSE(overwrites(TRACE(a - b, a)));
  EXPECT_FALSE(overwrites(TRACE(a - b, exp(a))));
}

TEST(Passes, RowsThatNeverMeetGoIntoBandsWhichTheVerifierChecks) {
  const Graph graph = traced(
      [](const Tensor& a, const Tensor& b) {
        const Tensor w = exp(b[slice(0, 64)]), h = matmul(tanh(matmul(a, w)), w);
        return Tensors{sin(matmul(transpose(h), a)), mean(h)};
      },
      {16384, 64});
  Plan plan = after({cut_into_bands}, graph);
  ASSERT_EQ(names(plan), "exp, bands, sin, convert");
  Bands bands = *plan.steps[1].bands;
  EXPECT_EQ(names(bands.body), "matmul, tanh, matmul, matmul, sum");
  ++bands.count;
  plan.steps[1].bands = std::make_shared<Bands>(bands);
  EXPECT_EQ(flaw_of(plan), "a view of b0 reaches outside of it");
}

TEST(Passes, TheVerifierNamesWhatIsWrongWithAPlan) {
  const Graph graph = traced([](const Tensor& a, const Tensor& b) {
    const Tensor first = matmul(a, b), second = matmul(b, a);
    return Tensors{matmul(first, second)};
  });
  const auto flaw_after = [&](const std::function<void(Plan&)>& change) {
    Plan plan = after({settle_results, plan_memory}, graph);
    change(plan);
    return flaw_of(plan).value_or("");
  };
  EXPECT_EQ(flaw_after([](Plan& plan) { std::swap(plan.steps[1], plan.steps[2]); }),
            "b3 is read before it is written");
  EXPECT_EQ(flaw_after([](Plan& plan) { plan.steps[0].inputs[0].offset = 4; }),
            "a view of b0 reaches outside of it");
  EXPECT_EQ(flaw_after([](Plan& plan) { plan.buffers[3].offset = plan.buffers[2].offset; }),
            "b3 overlaps b2, which is still in use");
  EXPECT_EQ(flaw_after([](Plan& plan) { plan.steps[0].kind = PlanStep::Kind::copy; }),
            "step 0 is not what its kind says");
  EXPECT_TRUE(to_text(lower(TRACE(exp(a))))
                  .ends_with("b2: temporary, f32 [64, 64]\nb2 = exp b0\nresult b2\n"));
}

}  // namespace
}  // namespace reel::detail::compiler
