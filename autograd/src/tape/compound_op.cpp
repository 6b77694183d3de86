#include "tape/compound_op.h"

#include <reel/detail/fail.h>
#include <reel/detail/thread_state.h>
#include <reel/internal/subtape.h>

#include <algorithm>
#include <unordered_set>

namespace reel::detail {
namespace {

class Barrier final : public CompoundOp {
 public:
  Barrier(const char* op, const char* cause) : op_(op), cause_(cause) {}

  [[nodiscard]] std::string name() const override { return op_; }
  [[nodiscard]] Transparency transparency() const override { return Transparency::primitives; }
  Tensors pull_back(Entry& /*entry*/, Tensors /*gradients*/,
                    const std::vector<bool>& /*needed*/) override {
    fail(op_, cause_);
  }
  Tensors push_forward(Entry& /*entry*/, const Tensors& /*tangents*/) override {
    fail(op_, cause_);
  }

 private:
  const char *op_, *cause_;
};

}  // namespace

Tensor tape_compound(SharedOp op, std::span<const Tensor* const> inputs) {
  Entry* entry = Entry::make(Entry::Kind::compound, inputs, sizeof op);
  new (&entry->payload<SharedOp>()) SharedOp(std::move(op));
  return with_entry({}, entry);
}

Tensor tape_compound(SharedOp op, const Tensors& inputs) {
  PooledList<const Tensor*> list;
  for (const Tensor& input : inputs) list.push_back(&input);
  return tape_compound(std::move(op), list);
}

void project(const Tensor& whole, size_t position, Tensor& output) {
  const Tensor* const link = &whole;
  Entry* projection = Entry::make(Entry::Kind::projection, {&link, 1}, sizeof position);
  projection->payload<size_t>() = position;
  Access::node(output) = projection;
}

Tensors linked_to_inputs(Tensors saved, Entry& entry) {
  for (size_t k = 0; modes.taping && k < saved.size(); ++k)
    saved[k] = Access::share(Access::array(saved[k]), Access::node(entry.inputs()[k]));
  return saved;
}

Tensors entries_around(const Tensor& y, const Tensor& root) {
  const uint64_t first_inside = entry_of(root)->sequence;
  Tensors around;
  std::vector<Entry*> open;
  std::unordered_set<const Entry*> seen{nullptr};
  const auto visit = [&](const Tensor& each) {
    Entry* entry = entry_of(each);
    if (!seen.insert(entry).second) return;
    entry->sequence < first_inside || entry->kind == Entry::Kind::leaf
        ? around.push_back(Access::share(nullptr, entry))
        : open.push_back(entry);
  };
  visit(y);
  while (!open.empty()) {
    Entry* entry = open.back();
    open.pop_back();
    std::for_each_n(entry->inputs(), entry->input_count, visit);
  }
  return around;
}

SharedOp barrier(const char* op, const char* cause) { return std::make_shared<Barrier>(op, cause); }

Tensors InnerTape::pull_back(Tensors gradients, const std::vector<bool>& needed,
                             bool retain) const {
  Tensors targets(sources.size());
  for (size_t k = 0; k < targets.size(); ++k) {
    if (needed[k]) targets[k] = sources[k];
  }
  gradients.resize(outputs.size());
  return Subtape("backward", outputs, targets, Subtape::Reach::up_to_targets)
      .reached_gradients(gradients, {.retain_graph = retain, .create_graph = modes.taping});
}

Tensor InnerTape::pull_to_output(Tensors gradients, size_t k) const {
  gradients.resize(outputs.size());
  gradients[k] = {};
  return Subtape("backward", outputs, {&outputs[k], 1}, Subtape::Reach::up_to_targets)
      .reached_gradients(gradients, {.create_graph = modes.taping})[0];
}

Tensors InnerTape::push_forward(const Tensors& tangents) const {
  return Subtape("jvp", outputs, sources, Subtape::Reach::up_to_targets)
      .tangents(tangents, modes.taping);
}

}  // namespace reel::detail
