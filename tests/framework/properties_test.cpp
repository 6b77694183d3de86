// Seeded random shapes and layouts, against plain loops.
#include <algorithm>
#include <numeric>
#include <random>

#include "support/helpers.h"

namespace reel::test {
namespace {

class Properties : public testing::Test {
 protected:
  void SetUp() override { manual_seed(0); }

  int below(int64_t n) { return static_cast<int>(bits_() % static_cast<uint64_t>(n)); }

  Shape any_shape(int least_rank = 0) {
    Shape shape;
    for (int axes = least_rank + below(4); axes > 0; --axes)
      shape.push_back(below(12) == 0 ? 0 : 1 + below(5));
    return shape;
  }

  /// Small integers, with the axes in a random order in memory, and sometimes gaps.
  Tensor any_tensor(const Shape& shape) {
    std::vector<int> order(shape.size()), back(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, bits_);
    for (size_t k = 0; k < order.size(); ++k) back[order[k]] = static_cast<int>(k);
    const Tensor x =
        permute(contiguous(permute(randint(-9, 9, shape, f64, device()), order)), back);
    return below(3) == 0 && x.ndim() > 0 ? strided(x) : x;
  }

  static std::vector<std::vector<int64_t>> indices_of(const Shape& shape) {
    return nonzero(ones(shape)).to_nested<int64_t, 2>();
  }

  /// The row-major position of a broadcast index.
  static size_t position(const Shape& shape, const Shape& index) {
    int64_t at = 0;
    for (int axis = -static_cast<int>(shape.size()); axis < 0; ++axis)
      at = at * shape[axis] + (shape[axis] == 1 ? 0 : index[axis]);
    return static_cast<size_t>(at);
  }

 private:
  std::mt19937_64 bits_{7};
};

TEST_F(Properties, BroadcastingMatchesLoopsAndItsGradientSums) {
  for (int run = 0; run < 300; ++run) {
    const Shape whole = any_shape();
    Shape part;
    for (int axis = below(static_cast<int>(whole.size()) + 1);
         axis < static_cast<int>(whole.size()); ++axis)
      part.push_back(below(2) == 0 ? 1 : whole[axis]);
    const Tensor a = any_tensor(whole), b = any_tensor(part);
    const auto as = a.to_vector<double>(), bs = b.to_vector<double>();
    std::vector<double> products, sums(bs.size());
    for (const auto& index : indices_of(whole)) {
      products.push_back(as[position(whole, index)] * bs[position(part, index)]);
      sums[position(part, index)] += as[position(whole, index)];
    }
    EXPECT_SAME(b * a, tensor(products, whole));
    EXPECT_SAME(value_and_grad([&](const Tensor& x) { return sum(a * x); }, b).derivative,
                tensor(sums, part));
  }
}

TEST_F(Properties, ReductionsMatchLoopsOverAnyAxes) {
  for (int run = 0; run < 300; ++run) {
    const Tensor x = any_tensor(any_shape());
    Shape kept = x.shape();
    std::vector<int> reduced, others;
    for (int axis = x.ndim() - 1; axis >= 0; --axis)
      (below(2) == 0 ? reduced : others).push_back(axis);
    for (const int axis : reduced) kept.set(axis, 1);
    const auto values = x.to_vector<double>();
    std::vector<double> sums(indices_of(kept).size()), peaks(sums.size(), -99);
    for (size_t k = 0; const auto& index : indices_of(x.shape())) {
      sums[position(kept, index)] += values[k];
      peaks[position(kept, index)] = std::max(peaks[position(kept, index)], values[k++]);
    }
    EXPECT_SAME(sum(x, reduced, {.keepdim = true}), tensor(sums, kept));
    EXPECT_SAME(flatten(sum(x.to(f32), except(others))), tensor(sums, f32));
    if (!x.empty()) {
      EXPECT_SAME(amax(x.to(i32), reduced, {.keepdim = true}), tensor(peaks, kept).to(i32));
    }
  }
}

TEST_F(Properties, SlicesReadAndWriteWhatLoopsDo) {
  for (int run = 0; run < 300; ++run) {
    const Tensor x = any_tensor(any_shape(1));
    std::vector<Subscript> subscripts;
    std::vector<int64_t> starts, steps;
    Shape shape;
    for (const int64_t size : x.shape()) {
      const int64_t start = starts.emplace_back(below(std::max<int64_t>(size, 1)));
      const int64_t step =
          steps.emplace_back((1 + below(2)) * (below(2) == 0 ? int64_t{1} : -int64_t{1}));
      subscripts.emplace_back(slice(below(2) == 0 ? start : start - size, {}, step));
      shape.push_back(size == 0 ? 0 : step > 0 ? (size - 1 - start) / step + 1 : start / -step + 1);
    }
    std::vector<double> values = x.to_vector<double>(), picked;
    for (auto index : indices_of(shape)) {
      for (size_t axis = 0; axis < index.size(); ++axis)
        index[axis] = starts[axis] + steps[axis] * index[axis];
      picked.push_back(std::exchange(values[position(x.shape(), index)], 100));
    }
    EXPECT_SAME(x.index(subscripts), tensor(picked, shape));
    Tensor y = x;
    y.set(subscripts, 100);
    EXPECT_SAME(y, tensor(values, x.shape()));
  }
}

TEST_F(Properties, MasksAndIndexTensorsAgree) {
  for (int run = 0; run < 100; ++run) {
    const Tensor x = any_tensor(any_shape(1)), mask = x > 0, places = nonzero(mask);
    std::vector<Subscript> columns;
    for (const Tensor& column : transpose(places)) columns.emplace_back(column);
    std::vector<double> positive = x.to_vector<double>();
    std::erase_if(positive, [](double value) { return value <= 0; });
    EXPECT_SAME(x[mask], tensor(positive));
    EXPECT_SAME(x.index(columns), tensor(positive));
    Tensor y = x;
    y.set({mask}, -x[mask]);
    EXPECT_SAME(y, -abs(x));
  }
}

TEST_F(Properties, NoChangeToOneTensorShowsInAnother) {
  Tensors pool(6, randint(-9, 9, {4, 4}, f64, device()));
  std::vector<std::vector<double>> records(pool.size(), pool[0].to_vector<double>());
  for (int run = 0; run < 1000; ++run) {
    const int changed = below(6), other = below(6), action = below(6);
    Tensor& x = pool[changed];
    const Tensor before = tensor(records[changed], {4, 4}),
                 operand = tensor(records[other], {4, 4});
    if (action == 0) x = pool[other];
    if (action == 1) x = transpose(pool[other]);
    if (action == 2) x = expand(pool[other][1], {4, 4});
    if (action == 3) x -= transpose(pool[other]);
    if (action == 4) x.set({slice(0, 2)}, flip(pool[other], 0)[slice(1, 3)]);
    if (action == 5) x = remainder(x + 3, 7);
    if (action == 3 || action == 4) {
      EXPECT_SAME(x, action == 3 ? before - transpose(operand)
                                 : stack({operand[2], operand[1], before[2], before[3]}));
    }
    records[changed] = x.to_vector<double>();
    for (size_t k = 0; k < pool.size(); ++k) ASSERT_EQ(pool[k].to_vector<double>(), records[k]);
  }
}

}  // namespace
}  // namespace reel::test
