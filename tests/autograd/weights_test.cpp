// Large variables under compile: parts that are written in place, and weights that are packed once.
#include "support/helpers.h"

namespace reel::test {
namespace {

const void* address_of(const Variable& x) { return x.data<float>().data(); }

TEST(VariableSet, WritesWhatTensorSetWritesEagerAndCompiled) {
  const Tensor first = randn({12, 10, 8}, f32, device()), rows = tensor({3, -1, 3}).to(device());
  const std::vector<std::vector<Subscript>> places{{5},
                                                   {slice(1, 3), -2},
                                                   {rows},
                                                   {slice(), rows[0], slice({}, {}, -3)},
                                                   {rows, slice(2, 4), rows},
                                                   {ellipsis, 2, rows},
                                                   {unsqueeze(rows, 1), rows, newaxis},
                                                   {slice(0, 0)},
                                                   {slice(1, 4), slice(2, 4), rows},
                                                   {slice(1)}};
  for (const std::vector<Subscript>& where : places) {
    const Tensor values = randn_like(first.index(where));
    Tensor wanted = first;
    wanted.set(where, values);
    const Variable eager(first), compiled(first + 0);
    eager.set(where, values);
    compile([&](const Tensor& x) { compiled.set(where, x); }, {.strict = true})(values);
    EXPECT_SAME(eager, wanted);
    EXPECT_SAME(compiled, wanted);
  }
}

TEST(CpuVariableSet, StaysInItsMemoryFromTheFirstCallOnThoughItIsReadAgain) {
  const Variable table(zeros({1000, 64}), false);
  int64_t while_recording = 0;
  const auto step = compile(
      [&](const Tensor& at) {
        const Tensor before = sum(table[at]);
        table.set({at}, before + 1);
        table.set({at + 1, slice(0, 2)}, table(at, 0));
        while_recording = stats().live_bytes;
        return sum(matmul(table[stack({at, at + 1})], ones({64, 50})));
      },
      {.strict = true});
  const void* address = address_of(table);
  const int64_t live = stats().live_bytes;
  EXPECT_EQ(step(scalar(4)).item(), 66 * 50);
  EXPECT_EQ(step(scalar(5)).item(), 66 * 3 * 50);
  EXPECT_LT(while_recording - live, 100'000);
  EXPECT_EQ(address_of(table), address);
  EXPECT_EQ(sum(table).item(), 64 + 66 * 3);
}

TEST(VariableSet, LeavesSnapshotsAlone) {
  const Variable table(zeros({100, 4}, f32, device()), false);
  const auto step = compile(
      [&](const Tensor& at) {
        const Tensor inner = table[slice(0, 10)];
        table.set({at}, 1);
        return sum(inner);
      },
      {.strict = true});
  EXPECT_EQ(step(scalar(0)).item(), 0);
  const Tensor outer = table;
  EXPECT_EQ(step(scalar(1)).item(), 4);
  table.set({2}, 1);
  EXPECT_EQ(sum(outer).item(), 4);
  EXPECT_EQ(sum(table).item(), 12);
}

TEST(CpuVariableSet, HappensOnceInACallThatThrowsAfterIt) {
  const Variable counts(zeros({100}), false);
  const auto step = compile([&](const Tensor& at, const Tensor& other) {
    counts.set({at}, counts[at] + 1);
    return counts[other];
  });
  EXPECT_ERROR("out of range", step(scalar(0), scalar(100)));
  EXPECT_EQ(step(scalar(0), scalar(0)).item(), 2);
  EXPECT_ERROR("out of range", step(scalar(0), scalar(100)));
  EXPECT_ERROR("out of range", step(scalar(100), scalar(0)));
  EXPECT_EQ(counts[0].item(), 3);
  EXPECT_EQ(sum(counts).item(), 3);
}

TEST(CpuVariableSet, AfterAnotherUpdateHappensOnceInACallThatThrows) {
  const Variable counts(zeros({100}), false);
  const auto step = compile([&](const Tensor& at, const Tensor& other) {
    counts += 1;
    counts.set({at}, 0);
    return counts[other];
  });
  step(scalar(0), scalar(1));
  step(scalar(0), scalar(1));
  EXPECT_ERROR("out of range", step(scalar(0), scalar(100)));
  EXPECT_EQ(counts[1].item(), 3);
}

TEST(CpuPackedWeights, GiveEagerResultsAndFollowEveryKindOfChange) {
  const NoGrad no_grad;
  for (const DType dtype : {f32, f64}) {
    const Variable filters(randn({70, 16, 3, 3}, dtype)), wide(randn({130, 70}, dtype)),
        tall(randn({200, 140}, dtype));
    const auto f = [&](const Tensor& x) {
      const Tensor pixels =
          permute(nn::relu(nn::conv2d(x, filters, {}, {.padding = 1})), {0, 2, 3, 1});
      return matmul(tanh(nn::linear(pixels, wide) / 100), tall[slice(5, 135)]);
    };
    const auto compiled = compile(f, {.strict = true});
    const std::function<void()> changes[] = {[] {}, [] {}, [&] { filters *= 2; },
                                             [&] { wide.set({3}, 1); },
                                             [&] { tall.assign(-tall); }};
    for (const auto& change : changes) {
      change();
      const Tensor x = randn({2, 16, 19, 17}, dtype);
      EXPECT_CLOSE(compiled(x), f(x), dtype == f32 ? 1e-5 : 1e-12);
    }
    EXPECT_TRUE(holds(compiled.explain(), "with packed weights"));
  }
}

}  // namespace
}  // namespace reel::test
