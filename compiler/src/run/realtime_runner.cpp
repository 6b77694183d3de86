// Runs a standalone function under a deadline.
//
// Its frame has all its memory from the start. A call binds the caller's arrays, runs the steps of
// its path, and only then copies the results to the outputs and the states.
#include <reel/detail/fail.h>

#include <algorithm>
#include <cstring>

#include "core/array.h"
#include "plan/preparation.h"
#include "run/program.h"

namespace reel::detail::compiler {
namespace {

/// All its pages are touched, so that a call meets no page fault.
PooledList<char> zeroed(int64_t bytes) { return PooledList<char>(static_cast<size_t>(bytes) + 1); }

/// Checks that no step allocates. Returns whether all are machine code.
bool check_for_deadline(const Program& program) {
  constexpr Prim allocating[] = {Prim::eigh, Prim::svd, Prim::qr, Prim::pinv, Prim::matrix_exp};
  bool is_machine_code = true;
  for (size_t at = 0; at < program.code.size(); ++at) {
    const PlanStep& step = program.plan.steps[at];
    const Program::Code& code = program.code[at];
    if (step.kind == PlanStep::Kind::call || std::ranges::count(allocating, step.prim) > 0)
      fail("realtime", code.name, " needs new memory as it runs");
    if (code.body) check_for_deadline(*code.body);
    is_machine_code = is_machine_code && code.fused && code.fused->machine_code;
  }
  return is_machine_code;
}

/// What a kernel may need for some values, beyond what it takes for zeros: a second method for
/// numbers that are not finite, totals in f64, the buckets of a sort, or a condition number.
size_t margin_of(const PlanStep& step) {
  constexpr Prim varying[] = {Prim::conv,        Prim::conv_input_grad, Prim::conv_weight_grad,
                              Prim::attention,   Prim::attention_grad,  Prim::argsort,
                              Prim::scatter_add, Prim::solve,           Prim::cholesky};
  if (step.is_fused() || std::ranges::count(varying, step.prim) == 0) return 0;
  int64_t bytes = int64_t{256} << 10;
  for (const auto* views : {&step.inputs, &step.outputs}) {
    for (const BufferView& view : *views) bytes += 2 * bytes_of(view);
  }
  return static_cast<size_t>(bytes);
}

Graph with_own_constants(Graph graph) {
  for (Graph::Value& value : graph.values) {
    const Array* const base = value.constant.defined() ? layout_of(value.constant).base : nullptr;
    if (base && base->device == foreign_owner) value.constant = copy_with_gaps(value.constant);
  }
  return graph;
}

}  // namespace

// Each kernel leaves zeros behind, so that no later one finds a bad index or position.
void Frame::rehearse() {
  allocate_workspaces();
  const auto clear = [&](int region, int64_t offset, int64_t bytes) {
    std::fill_n(regions_[region].start + offset, bytes, 0);
  };
  const auto workspace = static_cast<int>(plan_.buffers.size());
  clear(workspace, 0, plan_.workspace_bytes[0]);
  std::map<std::pair<bool, int>, PooledList<char>> rooms;  // all copies of an input share one
  for (int number = 0; number < workspace; ++number) {
    const Buffer& buffer = plan_.buffers[number];
    const bool is_input = buffer.kind == Buffer::Kind::input;
    if ((!is_input && buffer.kind != Buffer::Kind::result) || buffer.layout.numel == 0) continue;
    const auto [first, last] = extent_of(buffer.layout);
    PooledList<char>& room = rooms[{is_input, is_input ? *buffer.input : number}];
    if (room.empty()) room = zeroed(last + 1 - first);
    bind(number, room.data() - first);
  }
  const ScratchReserve::Use use(deadline_->reserve);
  for (size_t at = 0; at < plan_.steps.size(); ++at) {
    const PlanStep& step = plan_.steps[at];
    if (runners_[at].machine_code || step.has_body() || step.prim == Prim::put) continue;
    deadline_->margin = std::max(deadline_->margin, margin_of(step));
    run_tasks(at, at + 1);
    if (step.is_block()) clear(workspace, 0, plan_.workspace_bytes[0]);
    each_output(step, [&](const BufferView& output) {
      const int number = plan_.outermost(output).buffer;
      const Buffer& buffer = plan_.buffers[number];
      if (buffer.kind == Buffer::Kind::result) clear(number, 0, buffer.bytes());
      if (buffer.kind == Buffer::Kind::temporary) clear(workspace, buffer.offset, buffer.bytes());
    });
  }
  deadline_->has_failed = false;
}

class RealtimeRunner final : public RealtimeCall {
 public:
  explicit RealtimeRunner(Standalone function)
      : preparation_(function, false),
        program_(standalone_program_of(with_own_constants(std::move(function.graph)))),
        is_machine_code_(check_for_deadline(*program_)),
        frame_(*program_, &deadline_),
        paths_(program_->segments.size()) {
    deadline_.reserve.make_room(deadline_.margin);
    for (const Layout& argument : function.arguments) input_sizes_.push_back(argument.numel);
    for (const Layout& output : function.outputs)
      outputs_.push_back({static_cast<size_t>(output.numel), zeroed(bytes_of(output))});
    for (const Tensor& state : function.states) {
      const char* const first = layout_of(state).as<char>();
      const int64_t bytes = bytes_of(layout_of(state));
      states_.push_back({{first, first + bytes}, zeroed(bytes)});
    }
    for (size_t segment = 0; segment < paths_.size(); ++segment) bind_segment(segment);
    weights_[front_] = preparation_.run(function.weights);
    bind_weights();
    reset();
  }

  bool run(Inputs inputs, Outputs outputs) noexcept override {
    const auto size_of_span = [](auto span) { return span.size(); };
    if (!std::ranges::equal(inputs, input_sizes_, {}, size_of_span) ||
        !std::ranges::equal(outputs, outputs_, {}, size_of_span, &Output::size))
      return false;
    if (middle_.load(std::memory_order_relaxed) & is_fresh) [[unlikely]] {
      front_ = middle_.exchange(front_, std::memory_order_acq_rel) & ~is_fresh;
      bind_weights();
    }
    const Path* const end = is_machine_code_ ? run_path(inputs) : run_path_in_reserve(inputs);
    if (!end) return false;
    for (const auto& [to, from, bytes] : end->copies) std::memcpy(to, from, bytes);
    for (const Output* made = outputs_.data(); const std::span<float> output : outputs)
      std::copy_n(reinterpret_cast<const float*>(made++->room.data()), output.size(),
                  output.data());
    return true;
  }

  void reset() noexcept override {
    for (State& state : states_) std::ranges::copy(state.first, state.now.begin());
  }

  void refresh(const Tensors& weights) override {
    weights_[back_] = preparation_.run(weights);
    back_ = middle_.exchange(back_ | is_fresh, std::memory_order_acq_rel) & ~is_fresh;
  }

 private:
  struct Output {
    size_t size;
    PooledList<char> room;
  };
  struct State {
    PooledList<char> first, now;
    PooledList<char> next = {};  // for a path that cannot write it in place
  };
  struct Copy {
    char* to;
    const char* from;
    size_t bytes;
  };
  /// What a call does around the steps of one segment.
  struct Path {
    std::vector<std::pair<int, int>> arguments;  // buffer, position
    std::vector<Copy> copies;
  };

  void bind_segment(size_t segment) {
    const int first_state = static_cast<int>(input_sizes_.size()),
              first_weight = first_state + static_cast<int>(states_.size());
    for (const auto& [buffer, position] : program_->segments[segment].inputs) {
      if (position < first_state) {
        paths_[segment].arguments.emplace_back(buffer, position);
      } else if (position < first_weight) {
        frame_.bind(buffer, states_[position - first_state].now.data());
      } else {
        weight_buffers_.emplace_back(buffer, position - first_weight);
      }
    }
    for (size_t output = 0; const int k : program_->segments[segment].results) {
      const Plan::Result& result = program_->plan.results[k];
      const int buffer = result.view->buffer;
      State* const state = result.replaces ? &states_[*result.replaces - first_state] : nullptr;
      if (!state || program_->plan.buffers[buffer].input) {
        frame_.bind(buffer, (state ? state->now : outputs_[output++].room).data());
        continue;
      }
      state->next.resize(state->now.size());
      frame_.bind(buffer, state->next.data());
      paths_[segment].copies.push_back(
          {state->now.data(), state->next.data(), state->first.size()});
    }
  }

  void bind_weights() {
    for (const auto& [buffer, k] : weight_buffers_)
      frame_.bind(buffer, layout_of(weights_[front_][k]).data);
  }

  /// Gives the last segment of the path, or null if the call fails.
  const Path* run_path(Inputs inputs) {
    for (size_t segment = 0;;) {
      const Program::Segment& part = program_->segments[segment];
      for (const auto& [buffer, position] : paths_[segment].arguments)
        frame_.bind(buffer, const_cast<float*>(inputs.begin()[position].data()));
      frame_.run_tasks(part.begin, part.end);
      if (std::exchange(deadline_.has_failed, false)) return nullptr;
      if (!part.ends_in_guard) return part.results.empty() ? nullptr : &paths_[segment];
      segment = part.next[frame_.outcome_of(segment) ? 1 : 0];
    }
  }

  const Path* run_path_in_reserve(Inputs inputs) {
    const ScratchReserve::Use use(deadline_.reserve);
    return run_path(inputs);
  }

  Preparation preparation_;
  std::unique_ptr<const Program> program_;
  bool is_machine_code_;
  Deadline deadline_;
  Frame frame_;
  std::vector<size_t> input_sizes_;
  std::vector<Output> outputs_;
  std::vector<State> states_;
  std::vector<Path> paths_;                          // by segment
  std::vector<std::pair<int, int>> weight_buffers_;  // buffer, place among the weights

  // A triple buffer: the calls read the front, a refresh writes the back, and each of them swaps
  // its own with the middle.
  static constexpr int is_fresh = 4;
  Tensors weights_[3];
  int front_ = 0, back_ = 1;
  std::atomic<int> middle_ = 2;
};

std::unique_ptr<RealtimeCall> realtime_call_of(Standalone function) {
  return std::make_unique<RealtimeRunner>(std::move(function));
}

}  // namespace reel::detail::compiler
