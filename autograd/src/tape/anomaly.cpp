#include <reel/detail/fail.h>
#include <reel/grad.h>
#include <reel/internal/cell.h>
#include <reel/internal/layer_watcher.h>
#include <reel/ops.h>

#include <algorithm>
#include <unordered_map>

#include "tape/tape_observer.h"

namespace reel {
namespace {

using namespace detail;

bool has_nan(const Tensor& x) { return x.defined() && is_floating(x.dtype()) && any(isnan(x)); }
bool has_infinity(const Tensor& x) {
  return x.defined() && is_floating(x.dtype()) && any(isinf(x));
}

std::string first_place(const Tensor& holds) {
  return join(Shape(nonzero(holds)[0].to_vector<int64_t>()), " of shape ", holds.shape());
}

/// Whether a result of that primitive can be truly infinite, and not just too large.
bool has_poles(Prim prim) {
  constexpr Prim with_poles[] = {
      Prim::log,        Prim::log2,         Prim::log10,     Prim::log1p,      Prim::atanh,
      Prim::erfinv,     Prim::lgamma,       Prim::polygamma, Prim::tan,        Prim::div,
      Prim::strong_div, Prim::floor_divide, Prim::pow,       Prim::determinant};
  return std::ranges::count(with_poles, prim) > 0;
}

/// Where the first of a tensor's NaNs or infinities came from, in words.
struct Origin {
  std::string text;
  bool is_overflow = false;
};

class NanWatcher final : public TapeObserver, LayerWatcher {
  // Within a rule a NaN may yet be masked, so there only the finished gradient counts.
  void on_apply(const Call& call, std::span<const Tensor> outputs) override {
    if (running_entry) return;
    Tensors inputs;
    for (const Tensor* input : call.inputs) inputs.push_back(*input);
    const auto is_zero = [](const Tensor& x) { return static_cast<bool>(any(x == 0)); };
    const bool needs_zero = call.prim == Prim::div || call.prim == Prim::pow;
    follow(about(call.prim).name, inputs, outputs[0], [&] {
      return !has_poles(call.prim) ||
             (needs_zero && !is_zero(inputs[call.prim == Prim::div ? 1 : 0]));
    });
  }

  void on_custom_op(const CustomCall& call) override {
    if (running_entry) return;
    for (const Tensor& output : call.outputs)
      follow(call.name, call.inputs, output, [] { return false; });
  }

  void on_cell_read(const Cell& cell) override {
    const Tensor value = cell.get();
    if (running_entry || (!has_nan(value) && !has_infinity(value))) return;
    origins_[Access::array(value)] = {
        join("it was in a Variable", in_layer(), ", at ", first_place(flaws_of(value)))};
  }

  void on_gradient(const RuleResult& result) override {
    const bool is_nan = has_nan(result.gradient);
    if (!is_nan && !has_infinity(result.gradient)) return;
    auto& entry = const_cast<Entry&>(result.entry);
    const std::span saved(entry.inputs(), entry.input_count + entry.output_count);
    if (const auto found = std::ranges::find_if(saved, has_nan); found != saved.end()) {
      fail<NumericalError>("backward", "a NaN that no op made has reached ", entry.name(),
                           " in the forward pass: ", origin_of(*found, entry.name()).text);
    }
    const auto found = std::ranges::find_if(saved, has_infinity);
    const Origin origin =
        found != saved.end() ? origin_of(*found, entry.name()) : infinite_gradient_;
    // A pole's infinite gradient may yet meet a zero that hides it.
    if (is_nan || origin.is_overflow) {
      fail<NumericalError>("backward", "the gradient of ", entry.name(), " has ",
                           is_nan ? "a NaN" : "an infinity", " at ",
                           first_place(flaws_of(result.gradient)), after(origin));
    }
    if (infinite_gradient_.text.empty())
      infinite_gradient_ = {join("the gradient of ", entry.name(), " had the first one")};
  }

  void on_pass(std::span<const Tensor> /*targets*/) override { infinite_gradient_ = {}; }

  /// Throws if the op has made a NaN, and else notes where the output's flaws come from.
  void follow(std::string_view op, const Tensors& inputs, const Tensor& output,
              const auto& is_overflow) {
    const bool is_nan = has_nan(output);
    if (inputs.empty() || (!is_nan && !has_infinity(output))) {
      origins_.erase(Access::array(output));
      return;
    }
    const auto infinite = std::ranges::find_if(inputs, has_infinity);
    const auto source = is_nan ? std::ranges::find_if(inputs, has_nan) : infinite;
    if (is_nan && source == inputs.end()) {
      fail<NumericalError>(op, "made a NaN at ", first_place(isnan(output)),
                           " from inputs that have none",
                           infinite == inputs.end() ? "" : after(origin_of(*infinite, op)));
    }
    Origin origin;
    if (source != inputs.end()) {
      origin = origin_of(*source, op);
    } else {
      origin.is_overflow = is_overflow();
      origin.text = join(op, in_layer(), origin.is_overflow ? " overflowed" : " gave it", " at ",
                         first_place(isinf(output)));
    }
    origins_[Access::array(output)] = std::move(origin);
  }

  [[nodiscard]] Origin origin_of(const Tensor& x, std::string_view user) const {
    if (const auto known = origins_.find(Access::array(x)); known != origins_.end())
      return known->second;
    return {
        join("it was in the data that ", user, in_layer(), " took, at ", first_place(flaws_of(x)))};
  }

  static Tensor flaws_of(const Tensor& x) { return has_nan(x) ? isnan(x) : isinf(x); }

  static std::string after(const Origin& infinity) {
    return infinity.text.empty() ? "" : join("; an infinity led to it: ", infinity.text);
  }

  [[nodiscard]] std::string in_layer() const {
    return open_layers.empty() ? "" : join(" in ", open_layers.back());
  }

  // An address is reused only after its tensor is gone, and the op that reuses it renews the entry.
  std::unordered_map<const void*, Origin> origins_;
  Origin infinite_gradient_;  // in this pass
};

}  // namespace

DetectAnomaly::DetectAnomaly() : watcher_(std::make_unique<NanWatcher>()) {
  note_host_state("DetectAnomaly");
}
DetectAnomaly::~DetectAnomaly() = default;

}  // namespace reel
