// Records the script of a checked call, from the point where that has left the known scripts.
//
// If `beta` has changed in `[&] { return sum(exp(x)) * beta; }`, the call follows its script for
// two ops. The recorder takes those over from the script, and traces the product as it runs.
#pragma once

#include "compile/follower.h"
#include "trace/function_tracer.h"

namespace reel::detail::replay {

class ScriptRecorder : public FunctionTracer {
 protected:
  /// Goes on from the follower's position. Its values must have been settled, and are moved here.
  void take_over(Follower& follower);
  void begin_pass(const BackwardPass& pass);
  void end_pass(const BackwardPass& pass);
  /// Adds the function's results and its writes to the graph.
  void add_outputs(std::span<const Tensor> results, bool are_results_taped);

  struct Recorded {
    std::shared_ptr<const Script> script;
    Values values;    // of its inputs in this call
    bool covers_old;  // it can replace the script that the call has left
  };
  /// Ends the recording, once the results and the written values have been dropped. It takes back
  /// what the run has written in place, since the program is about to do that again.
  Recorded finish(const FlatCall& call, size_t result_count, const Script* old);

 private:
  struct OpenPass {
    const Subtape* tape;
    size_t segment, first_value;
    Script::Pass pass;
    Tensors seeds;
  };

  [[nodiscard]] bool runs_once() const override { return true; }
  void add_escapes();
  /// Decides which of the tensors from outside are inputs, and which are literals. Returns that
  /// by value.
  std::vector<bool> choose_inputs(const FlatCall& call, const Changes& changes);

  std::vector<bool> was_input_;  // by value, for those taken over
  size_t argument_count_ = 0;    // among the inputs
  std::vector<OpenPass> open_passes_;
  std::vector<std::pair<size_t, Script::Pass>> passes_;  // each with the first value that it meets
};

}  // namespace reel::detail::replay
