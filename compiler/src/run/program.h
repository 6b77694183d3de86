// A finished plan with its kernels, and the state of one call of it.
//
// A `Program` does not change, so threads share it. Each call borrows a `Frame`, which has the
// workspace and the arguments of every kernel, and binds the addresses of its inputs and results.
#pragma once

#include <reel/internal/scratch.h>
#include <reel/internal/undo_log.h>

#include <atomic>
#include <mutex>

#include "codegen/fused_kernel.h"
#include "codegen/gpu_source.h"
#include "kernels/launch.h"
#include "run/gpu_graph.h"
#include "run/packed_weights.h"

namespace reel::detail::compiler {

struct Program {
  /// Of a plan whose results have been settled. It runs the remaining passes.
  explicit Program(Plan settled);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  /// Keeps the outcome of the latest attempt at a CUDA graph, for `describe`.
  void note_capture(const char* failure) const;

  /// What runs one step, beside the kernel of its primitive.
  struct Code {
    std::vector<BufferView> operands;                // of what follows
    std::unique_ptr<FusedKernel> fused;              // on the CPU
    std::unique_ptr<host::PreparedKernel> prepared;  // of a small product or copy
    std::unique_ptr<PackedWeights> weights;          // of a large product
    GpuLibrary::Kernel generated;   // on a GPU, with the steps that share its launch
    std::unique_ptr<Program> body;  // of a scan, or of bands
    std::string name;
  };
  /// A result buffer is allocated as the result `holder`.
  struct Made {
    int buffer, holder;
  };
  struct Segment {
    size_t begin = 0, first_on_gpu = 0, end = 0;  // of its steps
    int64_t launches = 0;                         // on the CPU
    size_t origin = 0, next[2] = {};              // as in the plan, with 0 for none
    bool tests_a_byte = false;                    // its condition is a bool on the CPU
    bool ends_in_guard = false;  // or a later part of the same segment of the graph does
    std::vector<std::pair<int, int>> inputs;  // buffer, position
    std::vector<int> results;                 // the places of its own among the plan's
    std::vector<Made> made;
    std::vector<int> shown;  // the results that are not simply a buffer that it makes
  };

  Plan plan;
  std::vector<Code> code;    // by step
  std::vector<int> holders;  // by buffer
  std::vector<Segment> segments;
  std::vector<size_t> starts;  // by the graph's segment: the first of the plan's that it has become
  GpuLibrary library;

  mutable std::atomic<Frame*> latest_frame = nullptr;  // owned, and idle
  mutable std::mutex mutex;                            // of the other idle frames
  mutable std::vector<std::unique_ptr<Frame>> idle_frames;
  mutable std::string capture_failure;  // under that mutex too
};

/// For the graph of a standalone function. It has no bands and no packed weights.
std::unique_ptr<const Program> standalone_program_of(Graph graph);

/// What the frames of calls with a deadline have in place of exceptions and of the allocator.
struct Deadline {
  bool has_failed = false;
  ScratchReserve reserve;
  size_t margin = 0;  // for the kernels that need more scratch space for some values
};

/// Whether the one element at that address, on any device, is other than 0.
bool is_true(const Layout& condition, const void* element);

/// Each step's arguments, laid out once. A call changes only the addresses that have moved.
class Frame {
 public:
  /// With a deadline, it keeps its memory, and a step that fails skips those that follow.
  explicit Frame(const Program& program, Deadline* deadline = nullptr);
  ~Frame();

  // These do what the functions in reel/internal/program.h do, with the plan's segments.
  bool run_to_guard(size_t segment, const Tensor* const* inputs);
  std::optional<size_t> follow_guards(const Tensor* const* inputs);
  void run(size_t segment, const Tensor* const* inputs, Tensor* results, bool in_place);
  /// Gives a large workspace back to the allocator's cache, where other programs can use it.
  void rest();
  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] Deadline* deadline() const { return deadline_; }
  /// Of the run at hand.
  [[nodiscard]] const Tensor& input(int position) const { return *inputs_[position]; }
  /// Holds what the `put`s of the segment at hand have written over in Variables.
  [[nodiscard]] UndoLog& undo_log() { return undo_log_; }

 private:
  friend class BandRunner;
  friend class GraphReplay;
  friend class RealtimeRunner;
  friend class ScanRunner;

  /// What runs one step. Machine code is called directly, which spares a virtual call.
  struct Runner {
    void (*machine_code)(void* const* addresses);
    const host::PreparedKernel* task;
    void** addresses;  // of its code's operands
  };
  /// Memory that moves as one: an input, a result or a workspace.
  struct Region {
    char* start = nullptr;
    std::vector<std::pair<void**, int64_t>> pointers;  // with their offsets
  };

  void watch(void*& pointer, const BufferView& nested);
  void bind(int region, void* start) {
    if (regions_[region].start != start) move(region, static_cast<char*>(start));
  }
  void move(int region, char* start) {
    regions_[region].start = start;
    for (const auto& [pointer, offset] : regions_[region].pointers) *pointer = start + offset;
  }
  void allocate_workspaces();
  /// Runs each kernel once on zeros, so that the deadline's reserve learns what it needs.
  void rehearse();
  [[nodiscard]] bool has_failed() const { return deadline_ && deadline_->has_failed; }
  void make_results(size_t segment, const Tensor* const* inputs, Tensor* results, bool in_place);
  void show_results(size_t segment, const Tensor* const* inputs, Tensor* results) const;
  /// Runs a program with no guards, all of whose inputs and results have been bound.
  void run_as_bound();
  void bind_inputs(size_t segment, const Tensor* const* inputs);
  void run_segment(size_t segment);
  [[nodiscard]] bool outcome_of(size_t segment) const;
  void run_gpu_steps(size_t segment);
  void run_tasks(size_t begin, size_t end) const {
    for (const Runner *each = runners_.data() + begin, *last = runners_.data() + end; each != last;
         ++each) {
      if (each->machine_code) [[likely]] {
        each->machine_code(each->addresses);
      } else {
        each->task->run(each->addresses);
        if (has_failed()) return;
      }
    }
  }
  /// The same, and timed if there is a profiler.
  void run_steps(size_t begin, size_t end) const;

  const Program& program_;
  const Plan& plan_;
  Deadline* deadline_;
  std::vector<Layout> layouts_;
  std::vector<void*> addresses_;
  std::optional<Scratch<char>> spills_;  // for the machine code of any one step
  std::vector<Runner> runners_;          // by step
  std::vector<std::unique_ptr<host::PreparedKernel>>
      tasks_;                                         // of the steps with no code of their own
  std::vector<Region> regions_;                       // by buffer, and then the two workspaces
  std::vector<void*> conditions_;                     // by segment
  std::vector<std::unique_ptr<GraphReplay>> graphs_;  // by segment
  const Tensor* const* inputs_ = nullptr;             // of the run at hand
  UndoLog undo_log_;
  Tensor workspaces_[2];
  bool has_workspaces_ = false;
};

}  // namespace reel::detail::compiler
