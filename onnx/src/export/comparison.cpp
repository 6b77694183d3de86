#include "export/comparison.h"

#include <reel/detail/thread_state.h>
#include <reel/grad.h>
#include <reel/internal/observer.h>
#include <reel/internal/transaction.h>
#include <reel/ops.h>

#include <algorithm>
#include <cmath>

#include "export/sizes.h"
#include "import/network.h"

namespace reel::detail::onnx {
namespace {

/// The size of a dynamic axis is doubled for as long as a run makes at most so many elements.
constexpr int64_t most_work = 1 << 23;

/// Counts the elements that ops make. An op itself costs about as much as 200 of them.
class WorkMeter : public Observer {
 public:
  void on_apply(const Call& /*call*/, std::span<const Tensor> outputs) override {
    work += 200;
    for (const Tensor& y : outputs) work += y.defined() ? y.numel() : 0;
  }

  int64_t work = 0;
};

/// Stops a call in which a list of pieces is shorter than it was for the examples. The function
/// would read past its end, as `chunk(x, 2)[1]` does for one row.
class PieceGuard : public Observer {
 public:
  /// The first call fills in `counts`.
  explicit PieceGuard(std::vector<size_t>& counts) : counts_(counts) {}

  void on_pieces(size_t count) override {
    if (next_ == counts_.size()) counts_.push_back(count);
    if (count < counts_[next_++]) fail("split", "gives too few pieces");
  }

 private:
  std::vector<size_t>& counts_;
  size_t next_ = 0;
};

bool has_draws(const GraphProto& graph) {
  return std::ranges::any_of(graph.nodes, [](const NodeProto& node) {
    const AttributeProto* body = find_attribute(node.attributes, "body");
    return node.op.starts_with("Random") || (body && has_draws(*body->graph));
  });
}

/// Numbers between 0 and 1 with no regularity, which leave the generator alone.
Tensor irregular_like(const Tensor& x) {
  const Tensor k = arange(x.numel(), f64, x.device()) + 1;
  return reshape(remainder(k * k * 0.6180339887 + k * 0.41421356, 1), x.shape()).to(x.dtype());
}

Tensors with_floats(Tensors arguments, const auto& change) {
  for (Tensor& x : arguments) {
    if (is_floating(x.dtype()) && !x.empty()) x = change(x);
  }
  return arguments;
}

/// Examples are often zeros, and resizing repeats their rows. Either would hide most differences.
Tensors varied(const Tensors& arguments) {
  return with_floats(arguments, [](const Tensor& x) {
    return all(x == 0) ? x + irregular_like(x) : x * (1 - irregular_like(x) / 4);
  });
}

class Comparison {
 public:
  Comparison(ModelProto& model, const ListFunction& f, bool is_taped)
      : f_(f),
        is_taped_(is_taped),
        has_draws_(has_draws(model.graph)),
        graph_(Network::model_of(model)),
        outputs_(model.graph.outputs) {}

  /// What differs, which is empty if nothing does. There is no answer if `f` refuses the arguments.
  /// For made-up ones, an axis of size 1 that a `squeeze` drops and an overflow do not count.
  std::optional<std::string> difference(const Tensors& arguments, bool are_made_up) {
    const std::optional<Tensors> wanted = results_at(arguments);
    if (!wanted) return {};
    Tensors got;
    try {
      got = run_graph(arguments);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      return join("the graph would fail (", error.what(), ")");
    }
    if (got.size() != wanted->size()) return "the graph would give another number of results";
    for (size_t k = 0; k < got.size(); ++k) {
      const Tensor &a = got[k], &b = (*wanted)[k];
      const std::string start = join("output \"", outputs_[k].name, "\" would ");
      if (are_made_up ? squeeze(a).shape() != squeeze(b).shape() : a.shape() != b.shape())
        return join(start, "have shape ", a.shape(), " for ", b.shape());
      open_sizes(outputs_[k], a.shape());
      if (has_draws_ || a.empty()) continue;
      const Tensor x = flatten(a).to(f64), y = flatten(b).to(f64);
      Tensor differs = ~((x == y) | (isnan(x) & isnan(y)));
      if (are_made_up) differs = differs & isfinite(y);
      if (is_floating(b.dtype())) differs = differs & ~(abs(x - y) <= rounding_of(y));
      if (any(differs)) differs = differs & ~(abs(x - y) <= sensitivity(arguments, k, y));
      if (!any(differs)) continue;
      const int64_t at = argmax(differs.to(i32)).item<int64_t>();
      return join(start, "hold ", x[at].item(), " for ", y[at].item());
    }
    return "";
  }

  /// What the latest run of the graph cost, which may be far more than the function's own ops.
  [[nodiscard]] int64_t work() const { return work_; }

 private:
  [[nodiscard]] std::optional<Tensors> results_at(const Tensors& arguments) {
    const Transaction transaction;
    const Scoped mode(modes.taping, is_taped_);
    PieceGuard guard(piece_counts_);
    Tensors results;
    try {
      for (const Tensor& y : f_(arguments)) {
        if (y.defined()) results.push_back(y.detach().to(cpu));
      }
    } catch (const Error&) {
      return {};
    }
    return results;
  }

  Tensors run_graph(Tensors arguments) {
    const Transaction transaction;
    const NoGrad no_grad;
    for (Tensor& x : arguments) x = x.detach().to(cpu);
    WorkMeter meter;
    Tensors results = call_with("onnx::save", graph_, arguments);
    work_ = meter.work;
    return results;
  }

  static void open_sizes(ValueInfoProto& output, const Shape& shape) {
    for (size_t axis = 0; axis < std::min(shape.size(), output.shape->size()); ++axis) {
      int64_t& declared = (*output.shape)[axis].size;
      if (declared != shape[static_cast<int>(axis)]) declared = -1;
    }
  }

  /// How far another order of the same arithmetic may move each element.
  static Tensor rounding_of(const Tensor& y) {
    const Tensor sizes = where(isfinite(y), abs(y), 0);
    return 2e-4 * sizes + 1e-4 * mean(sizes) + 1e-6;
  }

  /// More than that, where the function magnifies rounding: at a tie, a pole, or in a long
  /// recurrence. It shows in how far result `k` moves with the last digits of the arguments.
  [[nodiscard]] Tensor sensitivity(const Tensors& arguments, size_t k, const Tensor& y) {
    Tensor moves = zeros_like(y);
    for (const double step : {1e-5, -1e-5}) {
      const std::optional<Tensors> near = results_at(with_floats(arguments, [&](const Tensor& x) {
        return x * (1 + step * (2 * irregular_like(x) - 1));
      }));
      if (!near || near->size() <= k || (*near)[k].numel() != y.numel()) continue;
      const Tensor moved = abs(flatten((*near)[k]).to(f64) - y);
      moves = maximum(moves, where(isnan(moved), where(isfinite(y), HUGE_VAL, 0), moved));
    }
    return 16 * (moves + mean(where(isfinite(moves), moves, 0)));
  }

  const ListFunction& f_;
  bool is_taped_, has_draws_;
  reel::onnx::Model graph_;
  std::vector<ValueInfoProto>& outputs_;
  std::vector<size_t> piece_counts_;
  int64_t work_ = 0;
};

}  // namespace

void compare(ModelProto& model, const ListFunction& f, const Tensors& examples,
             const Probes& probes) {
  Comparison comparison(model, f, probes.traces[0].takes_gradients);
  const auto refuse_at = [&](const std::string& difference, const auto&... where) {
    if (probes.groups.empty()) refuse("ONNX cannot express the function: ", difference);
    refuse_dynamic(join(where..., ", ", difference, ", as the function changes"));
  };
  for (const bool are_made_up : {false, true}) {
    const std::string found =
        comparison.difference(are_made_up ? varied(examples) : examples, are_made_up).value_or("");
    if (!found.empty()) refuse_at(found, "at the examples' sizes");
  }
  const int64_t examples_work = comparison.work();
  for (const Group& group : probes.groups) {
    const std::vector<Place>& places = group.places;
    const auto takes = [&](int64_t size) {
      const auto found = comparison.difference(varied(resized(examples, places, size)), true);
      if (found && !found->empty())
        refuse_at(*found, "at size ", size, " of axis ", places[0].axis, " of input ",
                  places[0].input);
      return found.has_value();
    };
    takes(1);
    takes(2);
    // A table of positions may end sooner, and a reshape may need a multiple.
    const int64_t given = examples[places[0].input].size(places[0].axis);
    const int64_t most = largest_size / given * given;
    for (int64_t size = given, work = examples_work; size < most && work <= most_work;) {
      size = std::min(2 * size, most);
      if (!takes(size)) break;
      work = comparison.work();
    }
  }
}

}  // namespace reel::detail::onnx
