// Watches a function run, and writes it down as a graph.
#pragma once

#include <reel/detail/graph.h>

#include <unordered_map>

#include "tape_observer.h"

namespace reel::detail {

/// A value is known by the address of its array. All that is neither an input nor computed from
/// then on becomes a constant, and each tape entry from before becomes one of `graph.entries`.
class Tracer : public TapeObserver {
 public:
  /// The tensor to use in place of x, which becomes the next input. It has x's tape entry.
  Tensor add_input(const Tensor& x);
  void add_result(const Tensor& x, std::optional<size_t> replaces = {});
  void start_next_segment() { ++segment_; }
  /// Ends the segment with a guard, whose outcome leads to the next.
  void add_guard(const Tensor& condition, bool outcome);
  /// Lets go of all that nobody else holds. False if an input or a computed value remains.
  bool let_go();
  /// What it still holds, as `are_all_dropped` takes it.
  Tensors take_held();

  Graph graph;

 protected:
  void on_apply(const Call& call, std::span<const Tensor> outputs) override;
  void on_scan(const ScanCall& call) override;
  void on_root(const Tensor& root, const Tensor* source) override;

  virtual Graph::Use use_of(const Tensor& x, bool is_taped);
  /// Whether x is an input or the output of an op.
  [[nodiscard]] bool has_computed(const Tensor& x) const;
  [[nodiscard]] bool has_made(const Node* node) const { return routes_.contains(node); }
  /// Which input x is, if it still has that one's tape entry.
  [[nodiscard]] std::optional<size_t> taped_input(const Tensor& x) const;
  /// The place in `graph.entries` of an entry from outside.
  size_t place_of(Node* node);

 private:
  /// Where the gradient of a tape entry goes, as in a `Graph::Use`.
  struct Route {
    bool leads_out;
    std::optional<size_t> entry = {};
  };
  struct TapedInput {
    const Node* node;
    size_t position;
  };

  size_t add_value(const Tensor& x);
  size_t add_computed(const Tensor& x);
  Route route_of(const Tensor& x);
  void add_route(const Tensor& x, Route route);
  void add_op(Graph::Op op, std::span<const Tensor> outputs);

  std::unordered_map<const Array*, size_t> values_;
  std::unordered_map<const Array*, TapedInput> taped_inputs_;
  std::unordered_map<const Node*, Route> routes_;   // of the entries made since it began
  std::unordered_map<const Node*, size_t> places_;  // of the others
  Tensors arrays_, nodes_;                          // held, so that their addresses stay theirs
  int64_t held_bytes_ = 0, most_held_bytes_ = 0;
  size_t segment_ = 0;
};

/// Whether nobody else holds any of those values.
bool are_all_dropped(Tensors held);

/// What `f` computes from tensors like these.
Graph graph_of(const std::function<Tensors(const Tensors&)>& f, const Tensors& arguments);

}  // namespace reel::detail
