// Takes a few samples at a time through the forward and the backward pass.
//
// A training step on 1,024 rows may become a loop over 8 bands of 128. What a band saves for its
// backward pass is then still in the cache, and the weights' gradients are sums over the bands.
// The steps that feed the loop come before it, and all others after it.
#include <reel/detail/from_ranges.h>

#include <algorithm>
#include <map>

#include "core/array.h"
#include "plan/cuts.h"

namespace reel::detail::compiler {
namespace {

using Kind = Buffer::Kind;

/// With less in its temporaries, a segment stays in the cache as it is.
constexpr int64_t least_banded_bytes = int64_t{4} << 20;
/// Of all temporaries of a band. Only a part of them is alive at any time.
constexpr int64_t wanted_band_bytes = int64_t{3} << 19;
constexpr int64_t least_bands = 4, most_bands = 1024, least_band_rows = 32;

/// The product of a layer, whose rows or images may be samples.
bool is_layer(const PlanStep& step) {
  return step.prim == Prim::conv || (step.prim == Prim::matmul && step.outputs[0].rank == 2);
}

/// Which steps of a segment go inside a loop over so many bands.
///
/// A buffer that is written inside is [outer, samples, inner] in memory, and its *span* is the
/// number of elements for one outer index. Each band has a buffer with its share of each span.
class Banding {
 public:
  Banding(const Plan& plan, std::span<const PlanStep> steps, int64_t samples, int64_t bands)
      : count(bands), cuts(steps.size()), spans(plan.buffers.size()), is_late_(spans.size()) {
    for (size_t at = 0; at < steps.size(); ++at) {
      const PlanStep& step = steps[at];
      const auto is_inside = [&](const BufferView& x) { return spans[x.buffer] > 0; };
      const bool follows = std::ranges::any_of(step.inputs, is_inside);
      if (follows || (is_layer(step) && step.outputs[0].sizes[0] == samples)) {
        for (Cut& cut : cuts_of(step)) {
          if (!cuts[at] && (follows || !cut.is_total()) && suits(step, cut))
            cuts[at] = std::move(cut);
        }
      }
      const bool is_late = follows || std::ranges::any_of(step.inputs, [&](const BufferView& x) {
                             return is_late_[x.buffer];
                           });
      for (size_t k = 0; const BufferView& output : step.outputs) {
        if (!cuts[at] || cuts[at]->is_total()) {
          is_late_[output.buffer] = is_late;
          continue;
        }
        const int axis = cuts[at]->outputs[k++];
        spans[output.buffer] = output.sizes[axis] * output.strides[axis];
      }
    }
    weigh(plan, steps);
  }

  /// The view of one band, in that band's own buffer if it has one.
  [[nodiscard]] BufferView band_of(BufferView x, int axis) const {
    if (axis == Cut::whole) return x;
    x.sizes[axis] /= count;
    if (const int64_t span = spans[x.buffer]; span > 0) {
      for (int64_t& stride : std::span(x.strides, x.rank)) {
        if (stride % span == 0) stride /= count;
      }
      const int64_t bytes = span * static_cast<int64_t>(size_of(x.dtype));
      x.offset = x.offset / bytes * (bytes / count) + x.offset % bytes;
    }
    classify(x);
    return x;
  }

  /// Each band reads the weights again, and adds to their gradients.
  [[nodiscard]] bool pays() const {
    return is_possible_ && own_bytes >= least_banded_bytes && own_bytes >= count * shared_bytes_;
  }

  int64_t count;
  std::vector<std::optional<Cut>> cuts;  // by step; none for one outside
  std::vector<int64_t> spans;            // by buffer; 0 for one outside
  std::vector<bool> is_exported;         // by buffer: one from inside that is read after the loop
  int64_t own_bytes = 0;                 // of the other buffers inside

 private:
  [[nodiscard]] bool suits(const PlanStep& step, const Cut& cut) const {
    const auto divides = [&](const BufferView& x, int axis) {
      return x.numel > 0 && x.sizes[axis] % count == 0;
    };
    for (size_t k = 0; k < step.inputs.size(); ++k) {
      const BufferView& x = step.inputs[k];
      const int axis = k < cut.inputs.size() ? cut.inputs[k] : Cut::whole;
      if (is_late_[x.buffer] && k < cut.inputs.size()) return false;
      if (axis == Cut::whole ? spans[x.buffer] > 0 : !divides(x, axis) || !keeps_to_band(x, axis))
        return false;
    }
    return cut.is_total() || divides(step.outputs[0], cut.outputs[0]);
  }

  /// Whether each band along that axis shows only elements that the same band has written.
  [[nodiscard]] bool keeps_to_band(const BufferView& x, int axis) const {
    const int64_t span = spans[x.buffer];
    if (span == 0) return true;
    int64_t last = x.offset / static_cast<int64_t>(size_of(x.dtype)) % span;
    for (int k = 0; k < x.rank; ++k) {
      if (x.strides[k] < 0) return false;
      if (x.strides[k] % span != 0)
        last += (x.sizes[k] / (k == axis ? count : 1) - 1) * x.strides[k];
    }
    return x.sizes[axis] * x.strides[axis] == span && last < span / count;
  }

  void weigh(const Plan& plan, std::span<const PlanStep> steps) {
    std::vector<int> outer_uses = use_counts(plan);
    std::vector<bool> is_shared(spans.size());
    for (size_t at = 0; at < steps.size(); ++at) {
      if (!cuts[at]) continue;
      if (cuts[at]->is_total()) shared_bytes_ += 2 * bytes_of(steps[at].outputs[0]);
      for (size_t k = 0; k < cuts[at]->inputs.size(); ++k) {
        const BufferView& input = steps[at].inputs[k];
        --outer_uses[input.buffer];
        if (cuts[at]->inputs[k] != Cut::whole || is_shared[input.buffer]) continue;
        is_shared[input.buffer] = true;
        shared_bytes_ += bytes_of(input);
      }
    }
    is_exported.resize(spans.size());
    int64_t exported_bytes = 0;
    for (const PlanStep& step : steps) {
      for (const BufferView& output : step.outputs) {
        if (spans[output.buffer] == 0) continue;
        is_exported[output.buffer] = outer_uses[output.buffer] > 0;
        if (is_exported[output.buffer]) {
          exported_bytes += bytes_of(output);
          is_possible_ = is_possible_ && spans[output.buffer] == output.numel;
        } else if (!is_elementwise(step.prim)) {  // most of which are never stored
          own_bytes += bytes_of(output);
        }
      }
    }
    is_possible_ = is_possible_ && own_bytes >= 2 * exported_bytes && shared_bytes_ > 0;
  }

  std::vector<bool> is_late_;  // by buffer: it is not known until the loop has ended
  int64_t shared_bytes_ = 0;
  bool is_possible_ = true;
};

/// Moves the steps that a banding has chosen into the body of a new step.
class LoopBuilder {
 public:
  LoopBuilder(Plan& plan, const Banding& banding)
      : plan_(plan), banding_(banding), bands_{{.segments = {{.subtree_end = 1}}}, banding.count} {}

  /// Returns the steps in their new order.
  std::vector<PlanStep> rewrite(std::span<const PlanStep> steps) {
    std::vector<PlanStep> outside;
    loop_.segment = steps[0].segment;
    for (size_t at = 0; at < steps.size(); ++at) {
      const PlanStep& step = steps[at];
      if (step.kind == PlanStep::Kind::copy && step.inputs[0].rank == 0)
        fills_.emplace(step.outputs[0].buffer, &step);
      banding_.cuts[at] ? add(step, *banding_.cuts[at], outside) : outside.push_back(step);
    }
    for (const auto* outputs : {&exports_, &totals_}) {
      for (const auto& [outer, inner] : *outputs) {
        loop_.outputs.push_back(outer);
        bands_.body.results.push_back({inner, 0, {}});
        bands_.body.buffers[inner.buffer].kind = Kind::result;
        if (outputs == &exports_) bands_.strides.push_back(bytes_of(inner));
      }
    }
    loop_.bands = std::make_shared<const Bands>(std::move(bands_));
    return around_loop(std::move(outside));
  }

 private:
  std::vector<PlanStep> around_loop(std::vector<PlanStep> outside) {
    std::vector<bool> feeds(plan_.buffers.size());
    const auto note = [&](const BufferView& input) { feeds[input.buffer] = true; };
    const auto is_early = [&](const PlanStep& step) {
      return std::ranges::any_of(step.outputs,
                                 [&](const BufferView& x) { return feeds[x.buffer]; });
    };
    each_input(loop_, note);
    for (const PlanStep& step : outside | std::views::reverse) {
      if (is_early(step)) each_input(step, note);
    }
    std::vector<PlanStep> all, late;
    for (PlanStep& step : outside) (is_early(step) ? all : late).push_back(std::move(step));
    all.push_back(std::move(loop_));
    std::ranges::move(late, std::back_inserter(all));
    return all;
  }

  void add(const PlanStep& step, const Cut& cut, std::vector<PlanStep>& outside) {
    PlanStep part = step;
    part.segment = 0;
    part.packs_weights = step.packs_weights && cut.inputs[1] == Cut::whole;
    part.inputs.clear();
    for (size_t k = 0; k < cut.inputs.size(); ++k)
      part.inputs.push_back(input_for(step.inputs[k], cut.inputs[k]));
    for (size_t k = 0; k < cut.outputs.size(); ++k) {
      const BufferView& whole = step.outputs[k];
      part.outputs[k] = bands_.body.add(Kind::temporary, banding_.band_of(whole, cut.outputs[k]));
      inner_buffers_[whole.buffer] = part.outputs[k].buffer;
      if (banding_.is_exported[whole.buffer]) exports_.emplace_back(whole, part.outputs[k]);
    }
    if (cut.is_total())
      part.outputs[0] = term_of(step, step.inputs.size() > cut.inputs.size(), outside);
    fit_attributes(part);
    bands_.body.steps.push_back(std::move(part));
  }

  /// The terms of a sum stay in f64, as its pieces do in a kernel. An addend joins it after the
  /// loop.
  BufferView term_of(const PlanStep& step, bool has_addend, std::vector<PlanStep>& outside) {
    const BufferView& result = step.outputs[0];
    const BufferView sum = has_addend ? plan_.add(Kind::temporary, result) : result;
    BufferView total = sum;
    if (step.prim == Prim::reduce && result.dtype == f32) {
      total.dtype = f64;
      total = plan_.add(Kind::temporary, total);
      outside.push_back(copy_step(sum, total, step.segment));
    }
    if (has_addend)
      outside.push_back({.prim = Prim::add,
                         .inputs = {sum, step.inputs.back()},
                         .outputs = {result},
                         .segment = step.segment});
    return totals_.emplace_back(total, bands_.body.add(Kind::temporary, total)).second;
  }

  BufferView input_for(const BufferView& whole, int axis) {
    BufferView band = banding_.band_of(whole, axis);
    if (banding_.spans[whole.buffer] > 0) {
      band.buffer = inner_buffers_.at(whole.buffer);
      return band;
    }
    // Zeros that a gradient is written into are better made for each band.
    if (const auto fill = fills_.find(whole.buffer); fill != fills_.end() && band.contiguous) {
      const BufferView number = input_for(fill->second->inputs[0], Cut::whole);
      band = bands_.body.add(Kind::temporary, band);
      bands_.body.steps.push_back(copy_step(band, number, 0));
      return band;
    }
    const int64_t stride = axis == Cut::whole ? 0
                                              : band.sizes[axis] * band.strides[axis] *
                                                    static_cast<int64_t>(size_of(band.dtype));
    for (size_t k = 0; k < inputs_.size(); ++k) {
      if (same_view(loop_.inputs[k], whole) && same_sizes(inputs_[k], band)) return inputs_[k];
    }
    inputs_.push_back(bands_.body.add(Kind::input, band));
    bands_.body.buffers.back().input = static_cast<int>(loop_.inputs.size());
    loop_.inputs.push_back(whole);
    bands_.strides.push_back(stride);
    return inputs_.back();
  }

  Plan& plan_;
  const Banding& banding_;
  Bands bands_;
  PlanStep loop_{.kind = PlanStep::Kind::bands, .prim = Prim::nested};
  std::map<int, int> inner_buffers_;
  std::map<int, const PlanStep*> fills_;                             // by their buffers
  std::vector<BufferView> inputs_;                                   // of the body
  std::vector<std::pair<BufferView, BufferView>> exports_, totals_;  // outside and inside
};

/// The backward pass of a mean cross entropy divides by the number of rows that count. That is
/// taken from the targets here, so that it is known before the forward pass has ended.
void count_targets_early(Plan& plan) {
  std::map<int, int> renamed;
  for (PlanStep& step : std::exchange(plan.steps, {})) {
    for (BufferView& input : step.inputs) {
      if (renamed.contains(input.buffer)) input.buffer = renamed[input.buffer];
    }
    if (step.prim == Prim::cross_entropy) {
      const Tensor ignored =
          scalar_tensor(step.attributes.as<CrossEntropyAttrs>().ignore_index, i64);
      Layout flags = step.outputs[2];
      flags.dtype = boolean;
      const BufferView counts = plan.add(Kind::temporary, flags),
                       numbers = plan.add(Kind::temporary, step.outputs[2]);
      plan.steps.push_back(
          {.prim = Prim::ne,
           .inputs = {step.inputs[1], plan.add(Kind::constant, layout_of(ignored), ignored)},
           .outputs = {counts},
           .segment = step.segment});
      plan.steps.push_back(copy_step(numbers, counts, step.segment));
      renamed[step.outputs[2].buffer] = numbers.buffer;
    }
    plan.steps.push_back(std::move(step));
  }
}

int64_t written_bytes(std::span<const PlanStep> steps) {
  int64_t bytes = 0;
  for (const PlanStep& step : steps)
    each_output(step, [&](const BufferView& output) { bytes += bytes_of(output); });
  return bytes;
}

/// The fewest bands that are small enough, or else the most that pay.
std::optional<Banding> best_banding(const Plan& plan, std::span<const PlanStep> steps) {
  constexpr int64_t least_layer_bytes = 32 << 10;
  const auto first = std::ranges::find_if(steps, [](const PlanStep& step) {
    return is_layer(step) && bytes_of(step.outputs[0]) >= least_layer_bytes;
  });
  if (first == steps.end() || written_bytes(steps) < least_banded_bytes) return {};
  const int64_t samples = first->outputs[0].sizes[0],
                most = std::min(first->prim == Prim::conv ? samples : samples / least_band_rows,
                                most_bands);
  std::optional<Banding> best;
  for (int64_t count = least_bands; count <= most; ++count) {
    if (samples % count != 0) continue;
    Banding banding(plan, steps, samples, count);
    // With some counts, a step such as attention cannot be cut, and then little stays inside.
    if (!banding.pays() || (best && 4 * banding.own_bytes < 3 * best->own_bytes)) continue;
    best = std::move(banding);
    if (best->own_bytes <= count * wanted_band_bytes) break;
  }
  return best;
}

}  // namespace

void cut_into_bands(Plan& plan) {
  if (plan.gpu >= 0 || written_bytes(plan.steps) < least_banded_bytes) return;
  count_targets_early(plan);
  std::vector<PlanStep> all;
  for (auto first = plan.steps.begin(); first != plan.steps.end();) {
    const std::span<const PlanStep> steps(
        first, std::ranges::upper_bound(plan.steps, first->segment, {}, &PlanStep::segment));
    first += std::ssize(steps);
    if (const std::optional<Banding> banding = best_banding(plan, steps)) {
      std::ranges::move(LoopBuilder(plan, *banding).rewrite(steps), std::back_inserter(all));
    } else {
      all.insert(all.end(), steps.begin(), steps.end());
    }
  }
  plan.steps = std::move(all);
  drop_dead_steps(plan);
}

}  // namespace reel::detail::compiler
