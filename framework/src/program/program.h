// A finished plan with its kernels, and the state of one call of it.
#pragma once

#include <reel/detail/undo_log.h>

#include <atomic>
#include <mutex>

#include "kernels/launch.h"
#include "program/chains.h"
#include "program/gpu.h"
#include "program/packed_weights.h"

namespace reel::detail {

struct Program {
  /// The results of a scan's body are written where its caller says.
  enum class Role : uint8_t { whole, scan_body };

  Program(Graph graph, Role role);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  /// What runs one step, beside the kernel of its primitive.
  struct Code {
    std::vector<Place> operands;                     // of what follows
    std::unique_ptr<ChainKernel> chain;              // on the CPU
    std::unique_ptr<host::PreparedKernel> prepared;  // of a small product or copy
    std::unique_ptr<PackedWeights> weights;          // of a large product
    GpuLibrary::Kernel generated;                    // on a GPU
    std::unique_ptr<Program> body;                   // of a scan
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
};

class ScanRunner;

/// Each step's arguments, laid out once. A call changes only the addresses that have moved.
class Frame {
 public:
  explicit Frame(const Program& program);
  ~Frame();

  // As `follow_guards` and `run_segment`, with the plan's segments.
  std::optional<size_t> follow_guards(const Tensor* const* inputs);
  void run(size_t segment, const Tensor* const* inputs, Tensor* results, bool in_place);
  /// Gives a large workspace back to the allocator's cache, where other programs can use it.
  void rest();
  [[nodiscard]] const Program& program() const { return program_; }

 private:
  friend class GraphReplay;
  friend class ScanRunner;

  /// Machine code is all of a step if it is set, or else the kernel if that is.
  struct Task {
    void (*machine_code)(void* const* addresses);
    const host::PreparedKernel* kernel;
    void** addresses;  // of its code's operands
  };
  /// Memory that moves as one: an input, a result or a workspace.
  struct Region {
    char* start = nullptr;
    std::vector<std::pair<void**, int64_t>> pointers;  // with their offsets
  };

  void watch(void*& pointer, const Place& nested);
  void bind(int region, void* start) {
    if (regions_[region].start != start) move(region, static_cast<char*>(start));
  }
  void move(int region, char* start) {
    regions_[region].start = start;
    for (const auto& [pointer, offset] : regions_[region].pointers) *pointer = start + offset;
  }
  void allocate_workspaces();
  void make_results(size_t segment, const Tensor* const* inputs, Tensor* results, bool in_place);
  void show_results(size_t segment, const Tensor* const* inputs, Tensor* results) const;
  /// Runs a program with no guards, all of whose inputs and results have been bound.
  void run_as_bound();
  void bind_inputs(size_t segment, const Tensor* const* inputs);
  void run_segment(size_t segment);
  [[nodiscard]] bool outcome_of(size_t segment) const;
  void run_gpu_steps(size_t segment);
  void run_tasks(size_t begin, size_t end) const;
  /// The same, and timed if there is a profiler.
  void run_steps(size_t begin, size_t end) const;
  void run_step(size_t at) const;
  void run_product(size_t at) const;
  void run_on_gpu(size_t at) const;

  const Program& program_;
  const Plan& plan_;
  std::vector<Layout> layouts_;
  std::vector<void*> addresses_;
  std::vector<Task> tasks_;                           // by step
  std::vector<Launch> launches_;                      // by step
  std::vector<std::unique_ptr<ScanRunner>> scans_;    // by step
  std::vector<Region> regions_;                       // by buffer, and then the two workspaces
  std::vector<void*> conditions_;                     // by segment
  std::vector<std::unique_ptr<GraphReplay>> graphs_;  // by segment
  const Tensor* const* inputs_ = nullptr;             // of the run at hand
  mutable UndoLog undo_log_;  // of the puts into variables, in the segment at hand
  Tensor workspaces_[2];
  bool has_workspaces_ = false;
};

}  // namespace reel::detail
