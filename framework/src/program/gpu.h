// Programs on a GPU: chains become generated kernels, and a segment becomes one graph.
#pragma once

#include <map>
#include <string>

#include "program/chains.h"

namespace reel::detail {

/// The generated kernels of one program.
class GpuLibrary {
 public:
  struct Kernel {
    int number = -1;
    int64_t threads = 0;
  };

  GpuLibrary() = default;
  GpuLibrary(const GpuLibrary&) = delete;
  GpuLibrary& operator=(const GpuLibrary&) = delete;
  ~GpuLibrary();

  /// Writes the source of a chain. Equal chains share a kernel.
  Kernel add(const Plan& plan, const PlanStep& step, const ChainOperands& operands);
  /// Compiles all that have been added.
  void compile(int device);
  void launch(Kernel kernel, void* const* addresses) const;

 private:
  std::map<std::string, int> numbers_;  // by body
  std::string source_;
  int device_ = -1;
  void* handle_ = nullptr;
};

class Frame;

/// Runs the GPU steps of one segment of a frame. A graph freezes addresses, so it is captured once
/// they have stayed for two calls. A small buffer that keeps moving is copied to a fixed one.
class GraphReplay {
 public:
  GraphReplay(Frame& frame, size_t segment);
  GraphReplay(const GraphReplay&) = delete;
  GraphReplay& operator=(const GraphReplay&) = delete;
  ~GraphReplay();

  void run();

 private:
  struct External {
    int buffer;
    bool is_written;
    char* address = nullptr;  // at the last call
    int recent_moves = 0;
    Tensor fixed;
  };

  /// Whether the steps will see other addresses than at the last call.
  bool note_addresses();
  void copy_fixed(bool written);
  void capture();
  void drop_graph();

  Frame& frame_;
  size_t begin_, end_;
  int device_;
  std::vector<External> externals_;
  void* graph_ = nullptr;
  bool has_run_ = false, can_capture_ = true;
};

}  // namespace reel::detail
