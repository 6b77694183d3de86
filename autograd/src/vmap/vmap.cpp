// vmap goes through groups of samples, and begins with one that has them all. Those of a group that
// take one path run together. The others form new groups, by where they leave it.
#include <reel/internal/checks.h>
#include <reel/internal/transaction.h>
#include <reel/ops.h>
#include <reel/vmap.h>

#include "rules/batching.h"
#include "vmap/batched_call.h"
#include "vmap/batcher.h"

namespace reel::detail {
namespace {

constexpr const char* vmap_name = "vmap";

[[noreturn]] void refuse_other_results() {
  fail(vmap_name,
       "the function must return as many tensors for each sample, defined in the same places");
}

/// Collects the results of a batch whose samples part ways.
class Groups {
 public:
  Groups(const ListFunction& f, const Tensors& arguments, int64_t size,
         std::optional<int64_t> chunk)
      : f_(f), arguments_(arguments), chunk_(chunk), places_(static_cast<size_t>(size)) {}

  Tensors finish(BatchOutcome first) {
    take_up(std::move(first), nullptr);
    while (!waiting_.empty()) {
      const Samples group = std::move(waiting_.back());
      waiting_.pop_back();
      if (group.size() == 1) {
        run_alone(group[0]);
        continue;
      }
      const Tensor index = tensor(group);
      const Tensors members = picked(
          [&](const Tensor& batch) { return index_select(batch, 0, index.to(batch.device())); });
      take_up(run_together(f_, members, std::ssize(group), chunk_), &group);
    }
    const Scoped taping(modes.taping, true);
    const Tensor index = tensor(places_);
    Tensors results;
    for (const Tensors& parts : parts_)
      results.push_back(
          parts[0].defined() ? index_select(cat(parts), 0, index.to(parts[0].device())) : Tensor());
    return results;
  }

 private:
  [[nodiscard]] Tensors picked(const Function& pick) const {
    const Scoped taping(modes.taping, true);
    Tensors parts;
    for (const Tensor& batch : arguments_)
      parts.push_back(batch.defined() ? pick(batch) : Tensor());
    return parts;
  }

  /// The outcome counts among the `group`, or with none among all samples.
  void take_up(BatchOutcome outcome, const Samples* group) {
    const auto in_batch = [&](Samples samples) {
      for (int64_t& sample : samples) sample = group ? (*group)[sample] : sample;
      return samples;
    };
    if (outcome.results) add(in_batch(std::move(outcome.done)), *outcome.results);
    for (const int64_t sample : in_batch(std::move(outcome.alone))) run_alone(sample);
    for (Samples& each : outcome.groups) waiting_.push_back(in_batch(std::move(each)));
  }

  void run_alone(int64_t sample) {
    Tensors results = f_(picked([&](const Tensor& batch) { return batch[sample]; }));
    const Scoped taping(modes.taping, true);
    for (Tensor& result : results) {
      if (result.defined()) result = unsqueeze(result, 0);
    }
    add({sample}, results);
  }

  void add(const Samples& samples, const Tensors& results) {
    if (count_ == 0) parts_.resize(results.size());
    if (results.size() != parts_.size()) refuse_other_results();
    for (size_t k = 0; k < results.size(); ++k) {
      parts_[k].push_back(results[k]);
      const Tensor &first = parts_[k][0], &last = results[k];
      if (first.defined() != last.defined()) refuse_other_results();
      const auto of_one = [](const Tensor& x) { return sub_shape(x.shape(), 1, x.ndim()); };
      if (first.defined() && of_one(first) != of_one(last)) {
        fail(vmap_name, "the function must return the same shapes for each sample, got ",
             of_one(first), " and ", of_one(last));
      }
    }
    for (const int64_t sample : samples) places_[sample] = count_++;
  }

  const ListFunction& f_;
  const Tensors& arguments_;
  std::optional<int64_t> chunk_;
  std::vector<Samples> waiting_;
  std::vector<Tensors> parts_;  // by result
  Samples places_;              // of each sample among the rows of those
  int64_t count_ = 0;
};

}  // namespace

Tensors call_batched(const ListFunction& f, const Tensors& arguments,
                     std::optional<int64_t> chunk) {
  const int64_t size = std::ranges::find_if(arguments, &Tensor::defined)->size(0);
  Transaction transaction;
  BatchOutcome first = run_together(f, arguments, size, chunk);
  const bool has_one_path = first.results && first.groups.empty();
  Tensors results = has_one_path ? std::move(*first.results)
                                 : Groups(f, arguments, size, chunk).finish(std::move(first));
  // The function has run several times, so a write would depend on how the samples fell into
  // groups.
  for (const Transaction::Write& write : transaction.lasting_writes()) {
    if (!has_one_path && write.cell.id() != generator().id()) refuse_mapped_write();
  }
  transaction.commit();
  return results;
}

void call_mapped(const FlatCall& call, const FlatBody& body, VmapOptions options,
                 FlatResults& results) {
  if (options.chunk < 0)
    fail(vmap_name, "needs a chunk of at least 0 samples, got ", options.chunk);
  Tensors batches;
  std::optional<int64_t> size;
  for (const Tensor* argument : call.tensors) {
    Tensor& batch = batches.emplace_back(*argument);
    if (!batch.defined()) continue;
    if (batch.is_scalar())
      fail(vmap_name, "a rank-0 argument has no axis to map; capture what all samples share");
    const int axis = wrap_axis(vmap_name, options.axis, batch.ndim());
    if (axis != 0) batch = with_axis_moved(batch, axis, 0);
    if (size && *size != batch.size(0)) {
      fail(vmap_name, "the arguments have ", *size, " and ", batch.size(0), " samples along axis ",
           options.axis, "; capture what all samples share");
    }
    size = batch.size(0);
  }
  if (!size) fail(vmap_name, "needs a tensor to map");
  bool has_run = false;
  const auto f = [&](const Tensors& samples) {
    FlatResults one;
    body({samples.data(), call.variables.data()}, one);
    if (std::exchange(has_run, true) && one.lengths != results.lengths) refuse_other_results();
    results.lengths = std::move(one.lengths);
    return Tensors(one.tensors.begin(), one.tensors.end());
  };
  const Tensors outputs = call_batched(f, batches, options.chunk > 0 ? options.chunk : INT64_MAX);
  results.tensors.assign(outputs.begin(), outputs.end());
}

}  // namespace reel::detail
