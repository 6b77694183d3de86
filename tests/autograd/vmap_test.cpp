// vmap against plain loops. ops/table_test.cpp maps each single op.
#include "support/helpers.h"

namespace reel::test {
namespace {

using X = const Tensor&;

Function looped_over_samples(const Function& f) {
  return [f](X xs) {
    Tensors rows;
    for (X x : xs) rows.push_back(f(x));
    return stack(rows);
  };
}

Function slope_of(const Function& f) {
  return [f](X x) { return value_and_grad([&](X at) { return sum(sin(f(at))); }, x).derivative; };
}

int64_t kernels_of(const std::function<void()>& work) {
  const int64_t before = stats(device()).kernel_launches;
  work();
  return stats(device()).kernel_launches - before;
}

Tensor host_cube(X x, bool is_differentiable) {
  const auto forward = [](const Tensors& in) {
    std::vector<double> values = in[0].to_vector<double>();
    for (double& value : values) value = value * value * value;
    return Forward{{tensor(values, in[0].shape()).to(in[0].device())},
                   [in](const Tensors& g) { return Tensors{3 * square(in[0]) * g[0]}; }};
  };
  return custom_op("cube", {x}, forward, {is_differentiable})[0];
}

TEST(Vmap, TakesAnAxisChunksAndEmptyBatches) {
  const Tensor xs = draw({5, 3});
  const Function f = [](X x) { return outer(x, x) * sum(x); };
  EXPECT_CLOSE(vmap(f, {.axis = -1})(xs), looped_over_samples(f)(transpose(xs)));
  EXPECT_CLOSE(vmap(f, {.chunk = 2})(xs), looped_over_samples(f)(xs));
  EXPECT_CLOSE(slope_of(vmap(f, {.chunk = 2}))(xs), slope_of(looped_over_samples(f))(xs));
  EXPECT_EQ(vmap([&](X x) { return cholesky(f(x)); })(draw({0, 3})).shape(), (Shape{0, 3, 3}));
  const Variable w(draw({3}));
  EXPECT_SAME(grad(sum(vmap([&](X x) { return host_cube(x * w, true); })(draw({0, 3}))), w),
              zeros_like(w));
}

TEST(Vmap, TakesAndReturnsEveryKindOfValue) {
  const Variable v(draw({4, 2}));
  const Tensor shared = draw({3}), ys = draw({4});
  const auto f = [&](X x, const Tensors& list, double scale) {
    return std::tuple(scale * x, Tensors{shared, list[0], list[1]}, max(x, 0));
  };
  const auto [scaled, list, largest] = vmap(f)(v, Tensors{ys, {}}, 2.0);
  EXPECT_SAME(grad(sum(scaled), v), 2 * ones_like(v));
  EXPECT_SAME(list[0], expand(shared, {4, 3}));
  EXPECT_SAME(list[1], ys);
  EXPECT_FALSE(list[2].defined());
  EXPECT_SAME(largest.indices, argmax(v, 1));
}

TEST(Vmap, NestsInAnyOrderWithTheOtherTransforms) {
  const Variable w(draw({3, 3}) / 2);
  const Function layer = [&](X x) { return tanh(matmul(w, x)) * x[0]; };
  const std::function<Function(const Function&)> transforms[] = {
      slope_of, [](const Function& f) { return Function(compile(f, {.strict = true})); },
      [](const Function& f) { return [f](X x) { return jvp(f, x, cos(x)).derivative; }; },
      [](const Function& f) {
        return [f](X x) {
          return reshape(sum(reshape(square(jacobian(f, x)), {-1, x.numel()}), 0), x.shape());
        };
      }};
  for (const auto& inner : transforms) {
    for (const auto& outer : transforms) {
      const Tensor xs = draw({2, 2, 3});
      const Tensor got = outer(vmap(inner(vmap(layer))))(xs),
                   wanted = outer(looped_over_samples(inner(looped_over_samples(layer))))(xs);
      EXPECT_CLOSE(1 + got, 1 + wanted, 1e-10);
      EXPECT_CLOSE(1 + grad(sum(got), w), 1 + grad(sum(wanted), w), 1e-9);
    }
  }
}

TEST(Vmap, AnInnerMapCapturesTheOuterSample) {
  const Tensor ps = draw({4, 3}), qs = draw({5, 3});
  const auto distances =
      vmap([&](X p) { return vmap([&](X q) { return vector_norm(q - p); })(qs); });
  const Tensor wanted = vector_norm(unsqueeze(qs, 0) - unsqueeze(ps, 1), 2, -1);
  EXPECT_CLOSE(distances(ps), wanted);
  const auto compiled = compile(distances, {.strict = true});
  compiled(draw({4, 3}));
  EXPECT_CLOSE(compiled(ps), wanted);
}

void expect_per_sample_gradients(nn::Module& net, const Function& output, X xs) {
  net.to(f64);
  net.to(device());
  const auto of_one = [&](X x) {
    return grad(sum(sin(output(unsqueeze(x, 0)))), net.parameters());
  };
  Tensors all, last;
  const int64_t for_all = kernels_of([&] { all = vmap(of_one)(xs); });
  EXPECT_LE(for_all, 4 * kernels_of([&] { last = of_one(xs[-1]); }));
  const auto compiled = compile(vmap(of_one), {.strict = true});
  compiled(contiguous(flip(xs, 0)));
  const Tensors replayed = compiled(xs);
  for (size_t k = 0; k < all.size(); ++k) {
    EXPECT_CLOSE(1 + all[k][-1], 1 + last[k], 1e-10);
    EXPECT_CLOSE(1 + replayed[k], 1 + all[k], 1e-10);
  }
}

TEST(Vmap, GivesPerSampleGradientsOfEachKindOfModel) {
  nn::Sequential images(nn::Conv2d(2, 4, 3, {.groups = 2}), nn::GroupNorm(2, 4), nn::MaxPool2d(2),
                        nn::BatchNorm2d(4), nn::Flatten(), nn::Linear(16, 3));
  images.eval();
  expect_per_sample_gradients(images, std::ref(images), draw({16, 2, 6, 6}));
  nn::Sequential text(nn::Embedding(7, 8), nn::TransformerEncoderLayer(8, 2), nn::LayerNorm(8));
  text.eval();
  expect_per_sample_gradients(text, std::ref(text), randint(0, 7, {16, 5}, i64, device()));
  nn::LSTM lstm(3, 4);
  expect_per_sample_gradients(lstm, [&](X x) { return lstm(x).output; }, draw({16, 5, 3}));
}

TEST(Vmap, EachSampleMakesItsOwnDraws) {
  const auto noise = [](X /*x*/) { return rand({}, f64, device()); };
  for (const int64_t chunk : {0, 3}) {
    const auto inner = vmap(noise, {.chunk = chunk});
    const Tensor xs = draw({10, 10});
    const Tensor all =
        sort(flatten(cat({vmap(inner, {.chunk = chunk})(xs), vmap(inner)(xs)}))).values;
    EXPECT_GT(amin(all[slice(1, {})] - all[slice({}, -1)]).item(), 0);
  }
  // The backward pass uses the mask of the forward pass.
  const auto masked =
      vmap([](X x) { return value_and_grad([](X at) { return sum(nn::dropout(at, 0.5)); }, x); });
  const Tensor xs = draw({6, 20});
  const auto [values, masks] = masked(xs);
  EXPECT_CLOSE(values, sum(masks * xs, 1));
  EXPECT_TRUE(any(masks[0] != masks[1]));
}

TEST(Vmap, TrainsALocalVariableForEachSample) {
  const Function adapted = [](X target) {
    const Variable w(zeros_like(target));
    optim::Adam adam({w}, {.lr = 0.1});
    for (int k = 0; k < 3; ++k) adam.step([&] { return sum(square(w - target)); });
    return w.value();
  };
  const Tensor targets = draw({4, 3});
  EXPECT_CLOSE(vmap(adapted)(targets), looped_over_samples(adapted)(targets));
}

TEST(Vmap, LoopsOverACustomOpToAnyOrder) {
  const Tensor xs = draw({2, 3, 2});
  const Function once = [](X x) { return exp(host_cube(sin(x), false)); };
  EXPECT_CLOSE(vmap(vmap(slope_of(once)))(xs), slope_of(once)(xs));
  EXPECT_CLOSE(slope_of(vmap(once, {.chunk = 1}))(xs), slope_of(once)(xs));
  EXPECT_CLOSE(vmap([&](X x) { return jvp(once, x, x).derivative; })(xs),
               jvp(once, xs, xs).derivative);
  const Function often = [](X x) { return exp(host_cube(sin(x), true)); };
  const Tensor third = slope_of(slope_of(slope_of(often)))(xs);
  EXPECT_CLOSE(slope_of(vmap(slope_of(vmap(slope_of(often)))))(xs), third, 1e-10);
  EXPECT_CLOSE(vmap(vmap(slope_of(slope_of(slope_of(often)))))(xs), third, 1e-10);
  // The op is shared, and only its gradients are mapped.
  const Function weighted = [&](X x) {
    return slope_of([&](X at) { return often(at) * x; })(xs[0]);
  };
  EXPECT_CLOSE(slope_of(vmap(weighted))(xs), slope_of(looped_over_samples(weighted))(xs), 1e-10);
}

TEST(Vmap, RefusesWhatWouldDifferFromALoopAndChangesNothing) {
  const Tensor xs = draw({4, 3});
  const Variable w(ones({3}, f64, device()));
  Tensor kept;
  EXPECT_ERROR("in a Variable", vmap([&](X x) { return w += x, x; })(xs));
  EXPECT_ERROR("as from grad()", vmap([&](X x) { return sum(w * x).backward(), x; })(xs));
  EXPECT_ERROR("keeps a tensor", vmap([&](X x) { return kept = exp(x); })(xs));
  EXPECT_ERROR("runs on into the tape", vmap([&](X x) { return grad(sum(x), w); })(xs * w));
  EXPECT_ERROR("make it an input", vmap([&](X x) {
                 return custom_op("hidden", {w},
                                  [&](const Tensors& in) { return Forward{{in[0] + x}, {}}; })[0];
               })(xs));
  EXPECT_SAME(w, ones({3}, f64));
  EXPECT_FALSE(w.grad().defined());

  EXPECT_ERROR("have 4 and 3 samples", vmap([](X a, X b) { return a + b; })(xs, w));
  EXPECT_ERROR("rank-0", vmap(exp)(scalar(1.0)));
  EXPECT_ERROR("axis 2 is out of range", vmap(exp, {.axis = 2})(xs));
  EXPECT_ERROR("chunk", vmap(exp, {.chunk = -1})(xs));
  for (const Tensor& index : {tensor({5, 0}), tensor({0, 5})}) {
    EXPECT_ERROR("index 5 is out of range",
                 vmap([&](X i) { return w[i]; })(index.to(device())).to_vector<double>());
  }
}

TEST(Jacobian, TakesOneBatchedPassInEitherModeAndMayBranch) {
  for (const Shape& shape : {Shape{200, 100}, Shape{100, 200}}) {
    const Tensor a = draw(shape) / 10, x = draw({shape[1]});
    const Function f = [&](X at) { return at[0] > -100 ? tanh(matmul(a, at)) : at; };
    Tensor j;
    EXPECT_LT(kernels_of([&] { j = jacobian(f, x); }), 30);
    EXPECT_CLOSE(j, unsqueeze(1 - square(f(x)), 1) * a, 1e-9);
    EXPECT_TRUE(j.is_contiguous());
  }
}

TEST(Jacobian, OfACompiledFunctionKeepsItsDraws) {
  const auto f = compile([](X x) { return cat({nn::dropout(x, 0.5), x}); }, {.strict = true});
  const Tensor x = draw({20});
  Tensor y;
  const Tensor j = jacobian([&](X at) { return y = f(at); }, x);
  EXPECT_CLOSE(matmul(j, x), y);
}

TEST(Jacobian, TapesItsPassesOnlyWhenAGradientComes) {
  const Variable w(draw({60, 60}) / 8);
  const Tensor x = draw({60});
  const Function f = [&](X at) {
    Tensor y = at;
    for (int k = 0; k < 20; ++k) y = tanh(matmul(w, y));
    return y;
  };
  const int64_t before = stats(device()).live_bytes;
  const Tensor j = jacobian(f, x);
  EXPECT_LT(stats(device()).live_bytes - before, 2 * j.numel() * 8);
  Tensors rows;
  for (X unit : eye(60, f64, device())) rows.push_back(vjp(f, x, unit).derivative);
  EXPECT_CLOSE(1 + grad(sum(square(j)), w), 1 + grad(sum(square(stack(rows))), w), 1e-10);
}

TEST(ForwardMode, TakesSeveralInputsAndNoBackwardPass) {
  const Tensor a = draw({4}), b = draw({});
  const auto f = [](const Tensors& x) { return sin(x[0]) * x[1]; };
  const auto [value, along] = jvp(f, Tensors{a, b}, {a, ones_like(b)});
  EXPECT_CLOSE(along, cos(a) * a * b + sin(a));
  const Tensors back = vjp(f, Tensors{a, b}, a).derivatives;
  EXPECT_CLOSE(back[0], cos(a) * a * b);
  EXPECT_CLOSE(back[1], dot(a, sin(a)));
  EXPECT_EQ(kernels_of([&] { (void)jvp([](X x) { return exp(sin(x)); }, a, a); }), 5);
  EXPECT_ERROR("a tangent for each of 2 inputs, got 1", jvp(f, Tensors{a, b}, {a}));
}

}  // namespace
}  // namespace reel::test
