#include "transforms.h"

#include <reel/internal/transaction.h>
#include <reel/onnx.h>
#include <unistd.h>

#include <algorithm>

#include "support/c_function.h"
#include "support/realtime_call.h"
#include "text.h"

namespace reel::property {

namespace {

/// All floats, weighted, as one number.
Tensor loss_of(const Tensors& outputs) {
  Tensor total = scalar(0.0);
  for (const Tensor& y : outputs) {
    if (is_floating(y.dtype()))
      total = total + sum(flatten(y) * pattern({y.numel()}, y.dtype(), 1)).to(f64);
  }
  return total;
}

Tensors floats_of(Tensors list) {
  std::erase_if(list, [](const Tensor& x) { return !is_floating(x.dtype()); });
  return list;
}

Tensors with_floats(Tensors list, const Tensors& floats) {
  for (size_t k = 0; Tensor & x : list) {
    if (is_floating(x.dtype())) x = floats[k++];
  }
  return list;
}

Tensors operator+(Tensors a, const Tensors& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Tensors weights_of(const Store& store) {
  Tensors list;
  for (const auto& [k, cell] : store.cells) {
    if (cell.requires_grad()) list.push_back(cell.value());
  }
  return list;
}

Tensors row_of(Tensors list, int64_t at) {
  for (Tensor& x : list) x = x[at];
  return list;
}

Tensors stacked(const std::vector<Tensors>& rows) {
  Tensors all;
  for (size_t k = 0; k < rows[0].size(); ++k) {
    Tensors parts;
    for (const Tensors& row : rows) parts.push_back(row[k]);
    all.push_back(stack(parts));
  }
  return all;
}

Lists under_vmap(const Lists& f, Layer layer, bool is_plain) {
  if (!is_plain) return vmap(f, {.chunk = layer.option});
  return [=](const Tensors& xs) {
    std::vector<Tensors> rows(xs[0].size(0));
    for (int64_t k = 0; k < xs[0].size(0); ++k) rows[k] = f(row_of(xs, k));
    return stacked(rows);
  };
}

/// The carry joins the first argument, and takes in a little of the first result.
Lists under_scan(const Lists& f, Layer layer, Store& store, bool is_plain) {
  return [=, &store](const Tensors& xs) {
    const auto step = [&](const Tensor& carry, Tensors x) {
      x[0] = store.shaken(x[0] + carry);
      const Tensors ys = f(x), floats = floats_of(ys);
      Tensor next = 0.3 * x[0];
      if (!floats.empty() && !floats[0].empty())
        next = next + 0.2 * sin(floats[0].shape() == carry.shape() ? floats[0] : mean(floats[0]))
                                .to(carry.dtype());
      return std::pair(store.shaken(next), ys);
    };
    Tensor carry = 0.5 * xs[0][0];
    if (!is_plain) {
      const auto [last, ys] = scan(step, carry, xs, {.reverse = layer.option != 0});
      return ys + Tensors{last};
    }
    std::vector<Tensors> rows(static_cast<size_t>(xs[0].size(0)));
    for (size_t k = 0; k < rows.size(); ++k) {
      const size_t at = layer.option ? rows.size() - 1 - k : k;
      std::tie(carry, rows[at]) = step(carry, row_of(xs, static_cast<int64_t>(at)));
    }
    return stacked(rows) + Tensors{carry};
  };
}

Lists with_sgd_step(const Lists& f, const Store& store) {
  std::vector<Variable> weights{Variable(scalar(1.0))};
  for (const auto& [k, cell] : store.cells) {
    if (cell.requires_grad()) weights.push_back(cell);
  }
  return [=, sgd = std::make_shared<optim::SGD>(weights, optim::SGDOptions{.lr = 0.125})](
             const Tensors& xs) {
    Tensors ys;
    sgd->step([&] { return loss_of(ys = f(xs)) + 0 * weights[0]; });
    for (Tensor& y : ys) y = y.detach();
    return ys;
  };
}

Lists gradient_in_arguments(const Lists& f) {
  return [=](const Tensors& xs) {
    const auto [value, slopes] = value_and_grad(
        [&](const Tensors& floats) { return loss_of(f(with_floats(xs, floats))); }, floats_of(xs));
    return slopes + Tensors{value};
  };
}

Lists gradient_in_weights(const Lists& f, Store& store, bool keeps_tape) {
  return [=, &store](const Tensors& xs) {
    const Tensor loss = loss_of(f(xs));
    Tensors slopes = weights_of(store);
    if (loss.requires_grad()) {
      slopes = grad(loss, slopes, {.create_graph = keeps_tape});
    } else {
      for (Tensor& each : slopes) each = zeros_like(each);
    }
    return slopes + Tensors{keeps_tape ? loss : loss.detach()};
  };
}

Lists under_jvp(const Lists& f, bool is_plain) {
  return [=](const Tensors& xs) {
    Tensors floats = floats_of(xs), tangents, nudges;
    for (const Tensor& x : floats) tangents.push_back(pattern(x.shape(), x.dtype(), 2));
    const auto g = [&](const Tensors& at) { return joined_floats(f(with_floats(xs, at))); };
    if (!is_plain) {
      const auto [value, slope] = jvp(g, floats, tangents);
      return Tensors{slope, value};
    }
    // In reverse mode, J t is the gradient in u of (J'u) . t.
    for (Tensor& x : floats) x = x - nudges.emplace_back(Variable(zeros_like(x)));
    const Tensor y = g(floats), u = Variable(ones_like(y));
    Tensor total = scalar(0.0);
    for (size_t k = 0; const Tensor& pulled : grad(sum(y * u), nudges, {.create_graph = true}))
      total = total - sum(pulled * tangents[k++]).to(f64);
    return Tensors{grad(total + 0 * sum(u), u, {.create_graph = true}), y};
  };
}

/// The first call saves the file, and each call runs it.
Lists through_onnx(const Lists& f, Layer layer, const Case& c) {
  return [=, &c, model = std::make_shared<std::optional<onnx::Model>>()](const Tensors& xs) {
    if (!*model) {
      onnx::save(onnx_path(), f, xs,
                 {.dynamic_axes = c.is_dynamic ? std::vector<int>{0} : std::vector<int>()});
      model->emplace(onnx::load(onnx_path()));
    }
    const auto run = [&](const Tensors& given) {
      StateDict inputs;
      for (size_t k = 0; k < xs.size(); ++k) inputs[text("input", k)] = given[k];
      const StateDict named = (*model)->run(inputs);
      Tensors ys;
      for (const std::string& name : (*model)->output_names()) ys.push_back(named.at(name));
      return ys;
    };
    const NoGrad no_grad;
    return layer.option ? compile(run)(xs) : run(xs);
  };
}

/// Makes two calls from the first state, and lists the results and the Variables after each. A
/// Realtime takes and gives one row of f32.
Lists standing_alone(const Lists& f, Layer layer, Store& store, bool is_plain) {
  struct Built {
    std::optional<test::CFunction> source;
    std::optional<Realtime> live;
  };
  return [=, &store, built = std::make_shared<Built>()](const Tensors& xs) {
    const bool is_source = layer.transform == as_source;
    const Lists whole = [&](const Tensors& given) {
      Tensors ys = f(is_source ? given : test::split_like(given[0], xs));
      for (const auto& [k, cell] : store.cells) ys.push_back(cell.value());
      return is_source ? ys : Tensors{test::in_one_row(ys)};
    };
    const Tensors inputs = is_source ? xs : Tensors{test::in_one_row(xs)};
    const auto twice = [&](const Lists& call) {
      const detail::Transaction dropped;
      manual_seed(0);
      const Tensors first = call(inputs);
      return first + call(inputs);
    };
    if (is_plain) return twice(whole);
    Tensors like = twice(whole);
    like.resize(like.size() / 2);
    if (built->source) built->source->reset();
    if (built->live) built->live->reset();
    return twice([&](const Tensors& given) -> Tensors {
      if (is_source) {
        if (!built->source)
          built->source.emplace(whole, given, like, test::ways_to_build[layer.option]);
        if (const auto ys = (*built->source)(given)) return *ys;
      } else {
        if (!built->live) built->live = realtime(whole, given);
        if (const auto y = test::called(*built->live, given[0], like[0].shape())) return {*y};
      }
      detail::fail("call", "it has failed");
    });
  };
}

/// The results, and then the gradients in the arguments and in the weights.
Lists with_backward_pass(const Lists& f, Store& store) {
  return [=, &store](const Tensors& xs) {
    Tensors floats = floats_of(xs);
    for (Tensor& x : floats) x = Variable(x).value();
    const Tensors ys = f(with_floats(xs, floats));
    return ys + grad(loss_of(ys) + 0 * Variable(scalar(0.0)).value(), floats + weights_of(store));
  };
}

Lists wrapped(const Lists& f, Layer layer, const Case& c, Store& store, bool is_plain,
              bool keeps_tape) {
  switch (layer.transform) {
    case compiled:
      return is_plain ? f : Lists(compile(f, {.branches = c.branches, .fixed = layer.option != 0}));
    case recomputed:
      return is_plain ? f : Lists(checkpoint(f));
    case mapped:
      return under_vmap(f, layer, is_plain);
    case scanned:
      return under_scan(f, layer, store, is_plain);
    case trained:
      return with_sgd_step(f, store);
    case by_arguments:
      return gradient_in_arguments(f);
    case by_weights:
      return gradient_in_weights(f, store, keeps_tape);
    case forward:
      return under_jvp(f, is_plain);
    case exported:
      return is_plain ? f : through_onnx(f, layer, c);
    case as_source:
    case in_realtime:
      return standing_alone(f, layer, store, is_plain);
    case backward:
      return with_backward_pass(f, store);
  }
  return f;
}

}  // namespace

Tensor pattern(const Shape& shape, DType dtype, int phase) {
  std::vector<double> numbers(static_cast<size_t>(element_count(shape)));
  Dice dice{static_cast<uint64_t>(phase)};
  for (double& each : numbers) each = 0.7 + 0.6 * dice.signed_unit();
  return tensor(numbers, shape).to(dtype);
}

Tensor joined_floats(const Tensors& list) {
  Tensors parts{zeros({1}, f64)};
  for (const Tensor& y : list) {
    if (is_floating(y.dtype())) parts.push_back(flatten(y).to(f64));
  }
  return cat(parts);
}

std::filesystem::path onnx_path() {
  return std::filesystem::temp_directory_path() / text("reel-differential-", getpid(), ".onnx");
}

Lists function_of(const Case& c, Store& store, bool is_plain) {
  Lists f = [&c, &store](const Tensors& xs) { return run_program(c, store, xs); };
  for (size_t k = 0; k < c.layers.size(); ++k) {
    const bool keeps_tape = std::any_of(
        c.layers.begin() + static_cast<ptrdiff_t>(k) + 1, c.layers.end(),
        [](Layer each) { return each.transform >= by_arguments && each.transform < exported; });
    f = wrapped(f, c.layers[k], c, store, is_plain, keeps_tape);
  }
  return f;
}

}  // namespace reel::property
