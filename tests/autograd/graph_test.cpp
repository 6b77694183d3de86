// The graph, its printer, its verifier and its interpreter.
#include <reel/internal/program.h>

#include "support/helpers.h"
#include "trace/tracer.h"

namespace reel::detail::compiler {
namespace {

using test::holds;

Graph example(const Variable& w) {
  const auto f = [&](const Tensors& x) {
    const Tensor unused = cos(x[0]), scaled = x[0] * w;
    return Tensors{sum(scaled), exp(scaled.detach()), {}};
  };
  return graph_of(f, {ones({2})});
}

TEST(Graph, PrintsItsValuesAndWhereTheirGradientsGo) {
  EXPECT_EQ(to_text(example(Variable(ones({2})))),
            "input %0: f32 [2]\n"
            "constant %2: f32 [2]\n"
            "%1: f32 [2] = cos %0\n"
            "%3: f32 [2] = mul %0 %2'0\n"
            "%4: f32 [] = reduce %3'\n"
            "%5: f32 [2] = exp %3\n"
            "result %4'\n"
            "result %5\n"
            "result undefined\n");
}

TEST(Graph, RunsWhatItsResultsNeedAndTapesItAsTraced) {
  const Variable w(tensor({2.0F, 3.0F}));
  const Graph graph = example(w);
  const Tensors inputs{tensor({1.0F, -1.0F})};
  std::string ran;
  const Tensors results =
      interpret(graph, inputs, graph.results, [&](const Graph::Op& op, Tensors& operands) {
        ran += about(op.prim).name;
        return apply_op(op, operands);
      });
  EXPECT_EQ(ran, "mulreduceexp");
  EXPECT_SAME(grad(results[0], w), inputs[0]);
  EXPECT_CLOSE(results[1], exp(tensor({2.0F, -3.0F})), 1e-6);
  EXPECT_FALSE(results[1].requires_grad());
  EXPECT_FALSE(results[2].defined());
}

TEST(Graph, TheVerifierNamesEachKindOfFlaw) {
  const Graph sound = example(Variable(ones({2})));
  EXPECT_FALSE(flaw_of(sound));
  const auto expect_flaw = [&](const char* words, void (*spoil)(Graph&)) {
    Graph graph = sound;
    spoil(graph);
    EXPECT_TRUE(holds(flaw_of(graph).value_or(""), words));
  };
  expect_flaw("used before it is defined", [](Graph& g) { std::swap(g.ops[1], g.ops[2]); });
  expect_flaw("defined twice", [](Graph& g) { g.ops[0].outputs[0] = 0; });
  expect_flaw("segments go back", [](Graph& g) { g.ops[0].segment = 1; });
  expect_flaw("leads to no entry", [](Graph& g) { g.entries.clear(); });
  expect_flaw("mul has 1 inputs", [](Graph& g) { g.ops[1].inputs.pop_back(); });
  expect_flaw("does not have the shape", [](Graph& g) {
    g.values[2].layout = std::make_shared<Layout>(layout_of(ones({3})));
  });
  expect_flaw("is no float", [](Graph& g) {
    g.values[4].layout = std::make_shared<Layout>(layout_of(scalar(1)));
  });
  expect_flaw("replaces no input", [](Graph& g) { g.results[0].replaces = 1; });
}

TEST(Graph, AProgramRunsAnyNumberOfSegments) {
  Graph graph;
  {
    Tracer tracer;
    Tensor x = tracer.add_input(ones({3}));
    for (int segment = 0; segment < 4; ++segment, tracer.start_next_segment()) {
      x = x + x;
      tracer.add_result(x + 1);
    }
    graph = std::move(tracer.graph);
  }
  const auto program = program_of(graph);
  const BorrowedFrame frame = borrow_frame(*program);
  const Tensor x = tensor({1.0F, 2.0F, 3.0F});
  const Tensor* const inputs[] = {&x};
  Tensors results(4);
  for (size_t segment = 0; segment < 4; ++segment) {
    run_segment(*frame, segment, inputs, &results[segment], false);
    EXPECT_SAME(results[segment], x * (2 << segment) + 1);
  }
}

}  // namespace
}  // namespace reel::detail::compiler
