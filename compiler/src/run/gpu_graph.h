// Replays the GPU steps of a segment as one CUDA graph, which costs one launch in place of many.
#pragma once

#include <reel/tensor.h>

#include <vector>

namespace reel::detail::compiler {

class Frame;

/// Runs the GPU steps of one segment of a frame. A graph freezes addresses, so there is one for
/// each of the last few sets of them, and a new set updates the oldest. A buffer that moves on
/// every call is copied to a fixed one, until it stays.
class GraphReplay {
 public:
  GraphReplay(Frame& frame, size_t segment);
  GraphReplay(const GraphReplay&) = delete;
  GraphReplay& operator=(const GraphReplay&) = delete;
  ~GraphReplay();

  void run();

 private:
  /// An input or a result.
  struct External {
    int buffer;
    bool is_written;
    int64_t start, bytes;     // of its memory, from its address
    char* address = nullptr;  // at this call
    unsigned moves = 0;       // a bit for each recent call, with this one's lowest
    Tensor fixed = {};

    [[nodiscard]] char* address_for_steps() const;
  };
  struct Captured {
    std::vector<char*> addresses;
    void* graph = nullptr;
  };

  void note_addresses();
  /// Returns whether there were any.
  bool fix_moving_buffers();
  /// Brings the graph for the present addresses to the front, if there is one.
  bool find_graph();
  bool capture();
  void copy_fixed(bool written) const;
  void bind(bool fixed_ones);

  Frame& frame_;
  size_t begin_, end_;
  int device_;
  std::vector<External> externals_;
  std::vector<char*> addresses_;  // that the steps see, by external
  std::vector<Captured> graphs_;  // the latest first
  int misses_ = 0;                // of the graphs, in a row
  // The first call runs plainly, and so makes the libraries' handles and plans.
  int64_t calls_before_capture_ = 1, pause_after_failure_ = 4;
};

}  // namespace reel::detail::compiler
