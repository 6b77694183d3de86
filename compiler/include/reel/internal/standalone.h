// A function that runs with no tensors, on memory of its own: as C source, or under a deadline.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/internal/graph.h>

#include <map>
#include <span>

REEL_INTERNAL_BEGIN

namespace reel::detail::compiler {

/// All paths of a function on the CPU, with nothing on the tape.
///
/// The graph's inputs are the arguments, the states and the weights, and all are row-major. The
/// results of a path are the outputs, and then a value for each state that it `replaces`. A call
/// fails if its path has no results.
struct Standalone {
  Graph graph;
  std::vector<Layout> arguments, outputs;
  Tensors states;   // the first values of what it writes
  Tensors weights;  // the values of what it only reads
};

/// The text of a header. `name` and the keys of `labels` are identifiers.
std::string source_of(Standalone function, const std::string& name,
                      const std::map<std::string, std::vector<std::string>>& labels);

/// Runs a standalone function of f32 with no allocation, lock or exception.
class RealtimeCall {
 public:
  using Inputs = std::initializer_list<std::span<const float>>;
  using Outputs = std::initializer_list<std::span<float>>;

  virtual ~RealtimeCall() = default;
  /// These do what the members of `Realtime` do.
  virtual bool run(Inputs inputs, Outputs outputs) noexcept = 0;
  virtual void reset() noexcept = 0;
  /// The weights have the layouts of the first ones. Only one thread at a time may call this.
  virtual void refresh(const Tensors& weights) = 0;
};
std::unique_ptr<RealtimeCall> realtime_call_of(Standalone function);

}  // namespace reel::detail::compiler

REEL_INTERNAL_END
