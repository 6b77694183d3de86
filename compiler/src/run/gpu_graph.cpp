#include <reel/detail/thread_state.h>

#include <set>

#include "core/evaluate.h"
#include "core/gpu.h"
#include "run/program.h"

namespace reel::detail::compiler {

GraphReplay::GraphReplay(Frame& frame, size_t segment)
    : frame_(frame),
      begin_(frame.program_.segments[segment].first_on_gpu),
      end_(frame.program_.segments[segment].end),
      device_(frame.plan_.gpu) {
  std::set<int> seen;
  for (size_t at = begin_; at < end_; ++at) {
    for (const bool is_written : {true, false}) {
      const auto note = [&](const BufferView& view) {
        const Buffer::Kind kind = frame.plan_.buffers[view.buffer].kind;
        if (kind != Buffer::Kind::input && kind != Buffer::Kind::result) return;
        if (seen.insert(view.buffer).second) externals_.push_back({view.buffer, is_written});
      };
      is_written ? each_output(frame.plan_.steps[at], note)
                 : each_input(frame.plan_.steps[at], note);
    }
  }
}

GraphReplay::~GraphReplay() { drop_graph(); }

void GraphReplay::drop_graph() {
  if (graph_) loaded_gpu_module().free_graph(device_, std::exchange(graph_, nullptr));
}

bool GraphReplay::note_addresses() {
  constexpr int cost_of_a_move = 8, patience = 3 * cost_of_a_move;
  constexpr int64_t most_copied = int64_t{8} << 20;
  bool moved = !std::exchange(has_run_, true);
  for (External& each : externals_) {
    char* const before = std::exchange(each.address, frame_.regions_[each.buffer].start);
    if (each.fixed.defined()) continue;
    each.recent_moves += each.address != before ? cost_of_a_move : each.recent_moves > 0 ? -1 : 0;
    moved = moved || each.address != before;
    const Buffer& buffer = frame_.plan_.buffers[each.buffer];
    each.recent_moves = std::min(each.recent_moves, patience + 1);
    if (each.recent_moves > patience && buffer.layout.dense && buffer.bytes() <= most_copied) {
      each.fixed = allocate_like(buffer.layout, buffer.layout.dtype, device_);
    }
  }
  return moved;
}

void GraphReplay::copy_fixed(bool written) {
  for (const External& each : externals_) {
    if (!each.fixed.defined() || each.is_written != written) continue;
    const Layout& fixed = layout_of(each.fixed);
    Layout own = fixed;
    own.data = each.address;
    written ? copy_elements(own, fixed) : copy_elements(fixed, own);
  }
}

void GraphReplay::capture() {
  const auto work = [](void* context) {
    const auto& self = *static_cast<const GraphReplay*>(context);
    try {
      self.frame_.run_steps(self.begin_, self.end_);
      return true;
    } catch (const std::exception&) {
      return false;  // if it is no fault of capturing, the plain run that follows reports it
    }
  };
  check_gpu("compile", loaded_gpu_module().capture(device_, work, this, &graph_));
  can_capture_ = graph_ != nullptr;
}

void GraphReplay::run() {
  // A call that meets a move runs plainly. So does the first, which makes the libraries' handles.
  const bool moved = note_addresses();
  if (moved) drop_graph();
  const auto bind_fixed = [&](bool on) {
    for (const External& each : externals_) {
      if (each.fixed.defined())
        frame_.bind(each.buffer, on ? layout_of(each.fixed).data : each.address);
    }
  };
  copy_fixed(false);
  bind_fixed(true);
  if (!graph_ && !moved && can_capture_ && !modes.timings) capture();
  if (graph_ && !modes.timings) {
    ++gpu_counts[device_].kernel_launches;
    check_gpu("compile", loaded_gpu_module().launch_graph(device_, graph_));
  } else {
    frame_.run_steps(begin_, end_);
  }
  bind_fixed(false);
  copy_fixed(true);
}

}  // namespace reel::detail::compiler
