// Watches ops run, and writes them down as a graph.
//
//     Tracer tracer;
//     const Tensor x = tracer.add_input(example);
//     tracer.add_result(sin(x) * 2);
//
// `tracer.graph` now has one input, the constant 2, two ops and one result. To trace a user's
// function, which may use Variables or read values, see `FunctionTracer`.
#pragma once

#include <reel/internal/graph.h>

#include <unordered_map>

#include "tape/tape_observer.h"
#include "trace/routes.h"

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// The tracer knows a value by the address of its array. A tensor that is neither an input nor
/// computed from one on becomes a constant, and a tape entry from before becomes one of
/// `graph.entries`.
class Tracer : public TapeObserver {
 public:
  /// Makes x the next input, and returns the tensor to use in its place, with x's tape entry.
  Tensor add_input(const Tensor& x);
  void add_result(const Tensor& x, std::optional<size_t> replaces = {});
  void start_next_segment() { ++segment_; }
  /// Ends the segment with a guard, whose outcome leads to the next segment.
  void add_guard(const Tensor& condition, bool outcome);
  /// Drops the values that nobody else holds. Returns false if an input or a computed value
  /// remains.
  bool let_go();
  /// Hands over the inputs and the computed values that it still holds, the oldest first.
  Tensors take_held() { return std::exchange(arrays_, {}); }

  Graph graph;

 protected:
  void on_apply(const Call& call, std::span<const Tensor> outputs) override;
  void on_nested_call(const NestedCall& call) override;
  void on_root(const Tensor& root, const Tensor* source) override;
  // An exporter further out must not take the ops that this tracer hides for its own.
  void on_composite(Composite /*kind*/, const Tensors& /*inputs*/,
                    const std::vector<double>& /*numbers*/, const Tensors& /*outputs*/) override {
    absorb();
  }
  void on_slice(int64_t /*bound*/, int64_t /*size*/) override { absorb(); }

  virtual Graph::Use use_of(const Tensor& x, bool is_taped);
  /// The number of x's value, if the tracer has met it.
  [[nodiscard]] std::optional<size_t> value_of(const Tensor& x) const;
  /// Whether x is an input or the output of an op.
  [[nodiscard]] bool has_computed(const Tensor& x) const;
  [[nodiscard]] bool has_made(const Node* node) const {
    return routes_.is_inner(static_cast<const Entry*>(node));
  }
  /// Which input x is, if it still has that one's tape entry.
  [[nodiscard]] std::optional<size_t> taped_input(const Tensor& x) const;
  Route route_of(const Tensor& x);
  /// Notes the tape entries of a call that is op number `op`.
  void add_routes(const NestedCall& call, Route route, size_t op);
  /// Lets x stand for a value that the graph has already, so that tracing can go on from there.
  void identify(const Tensor& x, size_t value);
  /// Frees the table of addresses, when tracing has ended.
  void forget_values() { values_ = decltype(values_)(); }
  /// Whether a program will take the place of the ops that it sees.
  [[nodiscard]] virtual bool runs_once() const { return false; }
  /// How many of the array's references are the tracer's own.
  [[nodiscard]] virtual int references_to(const Array& array) const {
    return values_.contains(&array) ? 1 : 0;
  }

  Routes routes_;
  size_t segment_ = 0;

 private:
  struct TapedInput {
    const Node* node;
    size_t position;
  };

  /// Most values have the layout of a recent one, and a long graph is far smaller if they share it.
  std::shared_ptr<const Layout> shared_layout(const Layout& layout);
  size_t add_value(const Tensor& x, Tensor constant = {});
  void add_op(Graph::Op op, std::span<const Tensor> outputs);

  std::unordered_map<const Array*, size_t> values_;
  std::unordered_map<const Array*, TapedInput> taped_inputs_;
  PooledList<std::shared_ptr<const Layout>> recent_layouts_;
  Tensors arrays_;  // held, so that their addresses stay theirs
  int64_t held_bytes_ = 0, most_held_bytes_ = 0;
};

/// Whether nobody else holds any of those values.
bool are_all_dropped(Tensors held);

/// The graph of what `f` computes from tensors like these.
Graph graph_of(const std::function<Tensors(const Tensors&)>& f, const Tensors& arguments);

}  // namespace reel::detail

REEL_INTERNAL_END
