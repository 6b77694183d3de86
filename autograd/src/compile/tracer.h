// Watches a function run, and writes down its primitives and how they hang on the tape.
#pragma once

#include <reel/detail/observer.h>
#include <reel/detail/program.h>

#include <unordered_map>

namespace reel::detail {

/// A trace with its wiring on the tape. A link stands for a tape entry; -1 for none.
struct Script {
  /// An entry from outside: that of an input on each call, or else always the one in `held`.
  struct Source {
    int link, input;
    Tensor held;
  };
  struct Wiring {
    std::vector<int> inputs;
    int output;
  };

  Trace trace;
  std::vector<Source> sources;
  std::vector<Wiring> wirings;  // by op
  std::vector<int> result_links;
  int link_count = 0;

  /// Runs the ops through `apply`, and returns the results. Each source's entry is that of the
  /// tensor at its place in `entries`, if it has one.
  [[nodiscard]] Tensors rerun(std::span<const Tensor> inputs,
                              std::span<const Tensor> entries) const;
};

class Tracer : public Observer {
 public:
  /// The tensor to use in place of x, which becomes the next input.
  Tensor add_input(const Tensor& x);
  void add_result(const Tensor& x, int replaces = -1);
  void begin_second_phase() { phase_ = 1; }
  /// Lets go of all that nobody else holds. False if something that was computed remains.
  bool let_go();

  Script script;

 protected:
  void on_apply(const Call& call, std::span<const Tensor> outputs) override;
  void on_root(const Tensor& root, const Tensor& x) override;

  /// The link of x's entry. A new source, if the tracer has not seen it made.
  int link_of(const Tensor& x);
  [[nodiscard]] bool has_made(const Node* node) const { return links_.contains(node); }

  bool is_stopped = false;

 private:
  int value_of(const Tensor& x);
  int add_value(const Tensor& x);
  void add_link(const Tensor& x, int link);

  std::unordered_map<const Array*, int> values_;
  std::unordered_map<const Node*, int> links_, held_links_;
  std::unordered_map<const Array*, std::pair<const Node*, int>> input_links_;
  Tensors arrays_, nodes_;  // held, so that their addresses stay theirs
  int64_t held_bytes_ = 0, most_held_bytes_ = 0;
  int phase_ = 0;
};

}  // namespace reel::detail
