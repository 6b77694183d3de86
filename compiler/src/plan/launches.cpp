// Joins a GPU's small steps into launches, since at their size the time goes by the launch.
//
// In a layer's backward pass, the gradients of the weight, the bias and the input do not depend on
// each other, and so become one kernel whose blocks each run one of them. Steps that each fit into
// one block may also follow each other there, with a barrier between them: that is a track.
#include <algorithm>
#include <deque>
#include <map>

#include "core/array.h"
#include "kernels/gpu_teams.h"
#include "plan/plan.h"

namespace reel::detail::compiler {
namespace {

/// A kernel's parameters have 4,096 bytes.
constexpr size_t most_addresses = 500;

/// Steps wait in a queue of launches until one that has a kernel of its own needs them.
class LaunchQueue {
 public:
  explicit LaunchQueue(Plan& plan) : plan_(plan), uses_(plan.buffers.size()) {
    std::map<std::pair<size_t, int>, int> inputs;  // buffers, by segment and position
    for (int number = 0; const Buffer& buffer : plan.buffers) {
      if (buffer.kind == Buffer::Kind::input) inputs[{buffer.segment, *buffer.input}] = number;
      ++number;
    }
    for (const auto& [view, segment, replaces] : plan.results) {
      const auto old = inputs.find({segment, replaces.value_or(-1)});
      if (view && old != inputs.end()) uses_of(*view).replaced = old->second;
    }
  }

  void add(PlanStep step) {
    const std::optional<Teams> teams = teams_of(step);
    const std::vector<Place> before = pending_places_before(step);
    int number = first_;
    for (const Place& place : before) number = std::max(number, place.launch);
    if (!teams) {
      flush_until(before.empty() ? first_ : number + 1);
      plan_.steps.push_back(std::move(step));
      return;
    }
    const bool fits_a_block = teams->count * teams->size <= block_size;
    std::vector<int> tracks;  // which it has to follow in that launch
    for (const Place& place : before) {
      if (place.launch == number) tracks.push_back(launch(number).steps[place.member].track);
    }
    const auto is_one_block = [&](int track) { return launch(number).fits_a_block[track]; };
    const size_t addresses = addresses_of(step);
    if (!tracks.empty() && !(fits_a_block && std::ranges::all_of(tracks, is_one_block))) {
      ++number;
      tracks.clear();
    }
    for (; launch(number).addresses + addresses > most_addresses; ++number) tracks.clear();

    Waiting& chosen = launch(number);
    step.track = static_cast<int>(chosen.steps.size());
    for (PlanStep& other : chosen.steps) {
      if (std::ranges::count(tracks, other.track) > 0) other.track = step.track;
    }
    const Place place{number, step.track};
    each_input(step, [&](const BufferView& view) { uses_of(view).readers.push_back(place); });
    each_output(step, [&](const BufferView& view) { uses_of(view).writers.push_back(place); });
    chosen.addresses += addresses;
    chosen.fits_a_block.push_back(fits_a_block);
    chosen.steps.push_back(std::move(step));
  }

  void flush() { flush_until(first_ + static_cast<int>(queue_.size())); }

 private:
  struct Place {
    int launch, member;
  };
  struct Uses {
    std::vector<Place> readers, writers;
    std::optional<int> replaced;  // the input that it should be free to write over
  };
  struct Waiting {
    std::vector<PlanStep> steps;
    std::vector<bool> fits_a_block;  // by member; a track has the number of its last one
    size_t addresses = 0;
  };

  Waiting& launch(int number) {
    while (first_ + std::ssize(queue_) <= number) queue_.emplace_back();
    return queue_[number - first_];
  }

  Uses& uses_of(const BufferView& view) { return uses_[plan_.outermost(view).buffer]; }

  std::vector<Place> pending_places_before(const PlanStep& step) {
    std::vector<Place> all;
    const auto note = [&](std::vector<Place>& places) {
      std::erase_if(places, [&](const Place& place) { return place.launch < first_; });
      all.insert(all.end(), places.begin(), places.end());
    };
    each_input(step, [&](const BufferView& view) { note(uses_of(view).writers); });
    each_output(step, [&](const BufferView& view) {
      note(uses_of(view).writers);
      note(uses_of(view).readers);
      if (const std::optional<int> old = uses_of(view).replaced) note(uses_[*old].readers);
    });
    return all;
  }

  /// At most so many.
  [[nodiscard]] size_t addresses_of(const PlanStep& step) const {
    size_t count = 0;
    const auto note = [&](const BufferView& view) {
      count += view.device >= 0 && plan_.buffers[view.buffer].kind != Buffer::Kind::unstored;
    };
    each_input(step, note);
    each_output(step, note);
    return count;
  }

  void flush_until(int end) {
    for (; first_ < end; ++first_, queue_.pop_front()) {
      std::vector<PlanStep>& steps = queue_.front().steps;
      std::vector<std::pair<int, size_t>> order;
      order.reserve(steps.size());
      for (const PlanStep& step : steps) order.emplace_back(step.track, order.size());
      std::ranges::sort(order);
      for (const auto& [track, member] : order) {
        steps[member].shares_launch = member != order[0].second;
        plan_.steps.push_back(std::move(steps[member]));
      }
    }
  }

  Plan& plan_;
  std::vector<Uses> uses_;  // by buffer
  std::deque<Waiting> queue_;
  int first_ = 0;  // the number of the launch at the front
};

}  // namespace

int bundle_width(const PlanStep& chain) {
  constexpr int64_t least_bundled = 4096;  // below that, more threads count for more
  const auto [rows, columns, pieces] = chain.folding;
  int width = 4;
  const auto note = [&](const BufferView& view) {
    if (view.numel == chain.count() && size_of(view.dtype) == 8) width = 2;
  };
  each_input(chain, note);
  each_output(chain, note);
  const bool suits_folding = rows == 0 || (columns == 1 && rows % width == 0);
  return chain.count() >= least_bundled && suits_folding ? width : 1;
}

std::optional<Teams> teams_of(const PlanStep& step) {
  if (is_for_the_host(step)) return {};
  if (step.is_fused()) {
    const auto [rows, columns, pieces] = step.folding;
    return Teams{
        rows == 0 ? ceil_div(step.count(), bundle_width(step)) : step.count() / rows * pieces, 1};
  }
  const Layout& out = step.outputs[0];
  if (step.prim == Prim::matmul) {
    const ProductTeams product(Matrices(launch_of(step)), out.numel);
    if (product.is_small && product.pieces == 1) return Teams{out.numel, product.size};
  } else if (step.prim == Prim::reduce && is_floating(out.dtype) && step.count() > 0) {
    const auto& attrs = step.attributes.as<ReduceAttrs>();
    const int64_t terms = step.count() / out.numel;
    if (attrs.reducer == Reducer::sum && is_small_reduction(out.numel, terms))
      return Teams{out.numel, team_size(terms / 2)};
  }
  return {};
}

// cuDNN can only add to what is there, so a bias would first be written to the whole result.
void split_off_biases(Plan& plan) {
  const auto has_bias = [](const PlanStep& step) {
    return step.prim == Prim::conv && step.device() >= 0 && step.inputs.size() > 2;
  };
  if (std::ranges::none_of(plan.steps, has_bias)) return;
  for (PlanStep& step : std::exchange(plan.steps, {})) {
    if (!has_bias(step)) {
      plan.steps.push_back(std::move(step));
      continue;
    }
    const BufferView y = step.outputs[0], plain = plan.add(Buffer::Kind::temporary, y);
    BufferView bias{y, step.inputs[2].buffer, step.inputs[2].offset};
    std::ranges::fill(bias.strides, 0);
    bias.strides[1] = 1;
    classify(bias);
    const size_t segment = step.segment;
    step.inputs.pop_back();
    step.outputs = {plain};
    plan.steps.push_back(std::move(step));
    plan.steps.push_back(
        {.prim = Prim::add, .inputs = {plain, bias}, .outputs = {y}, .segment = segment});
  }
}

void join_launches(Plan& plan) {
  if (plan.gpu < 0) return;
  LaunchQueue queue(plan);
  for (size_t segment = 0; PlanStep & step : std::exchange(plan.steps, {})) {
    if (std::exchange(segment, step.segment) != step.segment) queue.flush();
    queue.add(std::move(step));
  }
  queue.flush();
}

}  // namespace reel::detail::compiler
