// A finished plan with its kernels, and the state of one call of it.
#pragma once

#include "kernels/launch.h"
#include "program/chains.h"
#include "program/gpu.h"

#include <mutex>

namespace reel::detail {

struct Program {
  explicit Program(Graph graph);

  /// What runs one step, beside the kernel of its primitive.
  struct Code {
    std::string name;
    std::vector<Place> operands;         // of its chain
    std::unique_ptr<ChainKernel> chain;  // on the CPU
    GpuLibrary::Kernel generated;        // on a GPU
  };
  /// A result buffer is allocated as the result `holder`.
  struct Made {
    int buffer, holder;
  };
  struct Segment {
    size_t begin = 0, first_on_gpu = 0, end = 0;  // of its steps
    int64_t launches = 0;                         // on the CPU
    std::vector<std::pair<int, int>> inputs;      // buffer, position
    std::vector<Made> made;
    std::vector<int> shown;  // the results that are not simply a buffer that it makes
  };

  Plan plan;
  std::vector<Code> code;    // by step
  std::vector<int> holders;  // by buffer
  std::vector<Segment> segments;
  GpuLibrary library;

  mutable std::mutex mutex;  // of the idle frames
  mutable std::vector<std::unique_ptr<Frame>> idle_frames;
};

/// Each step's arguments, laid out once. A call changes only the addresses that have moved.
class Frame {
 public:
  explicit Frame(const Program& program);

  void run(size_t segment, const Tensor* const* inputs, Tensor* results, bool in_place);
  /// Gives a large workspace back to the allocator's cache, where other programs can use it.
  void rest();
  [[nodiscard]] const Program& program() const { return program_; }

 private:
  friend class GraphReplay;

  struct Task {
    Launch launch;
    void** addresses;  // of its chain's operands
    const ChainKernel* chain;
  };
  /// Memory that moves as one: an input, a result or a workspace.
  struct Region {
    char* start = nullptr;
    std::vector<std::pair<void**, int64_t>> pointers;  // with their offsets
  };

  void watch(void*& pointer, const Place& place);
  void bind(int region, void* start) {
    if (regions_[region].start != start) move(regions_[region], static_cast<char*>(start));
  }
  static void move(Region& region, char* start);
  void run_steps(size_t begin, size_t end) const;
  void run_step(size_t at) const;
  void run_on_gpu(size_t at) const;
  void show_results(size_t segment, const Tensor* const* inputs, Tensor* results) const;

  const Program& program_;
  const Plan& plan_;
  std::vector<Layout> layouts_;
  std::vector<void*> addresses_;
  std::vector<Task> tasks_;
  std::vector<Region> regions_;  // by buffer, and then the two workspaces
  Tensor workspaces_[2];
  std::vector<std::unique_ptr<GraphReplay>> graphs_;  // by segment
};

}  // namespace reel::detail
