// Replays the GPU steps of a segment as one CUDA graph, which costs one launch in place of many.
#pragma once

#include <reel/tensor.h>

#include <vector>

namespace reel::detail::compiler {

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

}  // namespace reel::detail::compiler
