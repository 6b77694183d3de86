#include <reel/detail/thread_state.h>

#include <algorithm>
#include <set>

#include "core/evaluate.h"
#include "core/gpu.h"
#include "run/program.h"

namespace reel::detail::compiler {
namespace {

constexpr size_t most_graphs = 4;
/// A buffer counts as moving, or as staying, once it has done so on that many calls in a row.
constexpr int patience = 4;
constexpr unsigned recent_calls = (1U << patience) - 1;

}  // namespace

char* GraphReplay::External::address_for_steps() const {
  return fixed.defined() ? layout_of(fixed).as<char>() - start : address;
}

GraphReplay::GraphReplay(Frame& frame, size_t segment)
    : frame_(frame),
      begin_(frame.program_.segments[segment].first_on_gpu),
      end_(frame.program_.segments[segment].end),
      device_(frame.plan_.gpu) {
  std::set<int> seen;
  for (size_t at = begin_; at < end_; ++at) {
    for (const bool is_written : {true, false}) {
      const auto note = [&](const BufferView& view) {
        const int number = frame.plan_.outermost(view).buffer;
        const Buffer& buffer = frame.plan_.buffers[number];
        if (buffer.kind != Buffer::Kind::input && buffer.kind != Buffer::Kind::result) return;
        if (view.numel == 0 || !seen.insert(number).second) return;
        const auto [first, last] = extent_of(buffer.layout);
        externals_.push_back({number, is_written, first, last + 1 - first});
      };
      is_written ? each_output(frame.plan_.steps[at], note)
                 : each_input(frame.plan_.steps[at], note);
    }
  }
  addresses_.resize(externals_.size());
}

GraphReplay::~GraphReplay() {
  for (const Captured& each : graphs_) loaded_gpu_module().free_graph(device_, each.graph);
}

void GraphReplay::note_addresses() {
  for (External& each : externals_) {
    char* const before = std::exchange(each.address, frame_.regions_[each.buffer].start);
    each.moves = (each.moves << 1 | (before && each.address != before ? 1 : 0)) & recent_calls;
    if (each.moves == 0) each.fixed = {};
  }
}

bool GraphReplay::fix_moving_buffers() {
  // The kernels that read a larger buffer take so long that their launches do not count.
  constexpr int64_t most_copied = int64_t{64} << 20;
  bool has_fixed = false;
  for (External& each : externals_) {
    if (each.moves != recent_calls || each.fixed.defined() || each.bytes > most_copied) continue;
    each.fixed = allocate("compile", {each.bytes}, u8, device_);
    has_fixed = true;
  }
  return has_fixed;
}

bool GraphReplay::find_graph() {
  std::ranges::transform(externals_, addresses_.begin(), &External::address_for_steps);
  const auto found = std::ranges::find(graphs_, addresses_, &Captured::addresses);
  if (found == graphs_.end()) return false;
  std::rotate(graphs_.begin(), found, found + 1);
  return true;
}

bool GraphReplay::capture() {
  const auto work = [](void* context) -> const char* {
    const auto& self = *static_cast<const GraphReplay*>(context);
    try {
      self.frame_.run_steps(self.begin_, self.end_);
      return nullptr;
    } catch (const std::exception&) {
      // If that is no fault of capturing, the plain run that follows reports it.
      return "a launch failed during the capture";
    }
  };
  if (graphs_.size() < most_graphs) graphs_.emplace_back();
  graphs_.back().addresses = addresses_;
  const char* const failure =
      loaded_gpu_module().capture(device_, work, this, &graphs_.back().graph);
  frame_.program_.note_capture(failure);
  if (failure) {
    // Another thread's wait for the device is enough to end a capture, so the next one may work.
    calls_before_capture_ =
        std::exchange(pause_after_failure_, std::min<int64_t>(2 * pause_after_failure_, 1024));
    graphs_.pop_back();
    return false;
  }
  std::rotate(graphs_.begin(), graphs_.end() - 1, graphs_.end());
  return true;
}

void GraphReplay::copy_fixed(bool written) const {
  PooledList<GpuCopy> copies;
  for (const External& each : externals_) {
    if (!each.fixed.defined() || each.is_written != written) continue;
    char *const fixed = layout_of(each.fixed).as<char>(), *const own = each.address + each.start;
    copies.push_back({written ? own : fixed, written ? fixed : own, each.bytes});
  }
  if (copies.empty()) return;
  ++gpu_counts[device_].kernel_launches;
  check_gpu("compile", loaded_gpu_module().copy_all(device_, copies.data(), copies.size()));
}

void GraphReplay::bind(bool fixed_ones) {
  for (const External& each : externals_)
    frame_.bind(each.buffer, fixed_ones ? each.address_for_steps() : each.address);
}

void GraphReplay::run() {
  if (modes.timings) return frame_.run_steps(begin_, end_);
  note_addresses();
  bool has_graph = find_graph();
  if (!has_graph && fix_moving_buffers()) {
    misses_ = 0;
    has_graph = find_graph();
  }
  const auto keeps_moving = [](const External& each) {
    return each.moves % 2 == 1 && !each.fixed.defined();
  };
  misses_ = has_graph || std::ranges::none_of(externals_, keeps_moving)
                ? 0
                : std::min(misses_, patience) + 1;
  // To capture on every call would cost more than plain launches do.
  if (!has_graph && (calls_before_capture_ > 0 || misses_ > patience)) {
    calls_before_capture_ = std::max<int64_t>(calls_before_capture_ - 1, 0);
    return frame_.run_steps(begin_, end_);
  }
  if (!has_graph) {
    bind(true);
    has_graph = capture();
    bind(false);
    if (!has_graph) return frame_.run_steps(begin_, end_);
  }
  copy_fixed(false);
  ++gpu_counts[device_].kernel_launches;
  check_gpu("compile", loaded_gpu_module().launch_graph(device_, graphs_[0].graph));
  copy_fixed(true);
}

}  // namespace reel::detail::compiler
