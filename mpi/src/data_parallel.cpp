// Each rank tapes its own share of a sum from fresh roots, and the sum is one op on the outer tape.
// The gradient of that sum is again a sum of shares, so one rule gives every order.
#include <reel/custom_op.h>
#include <reel/detail/thread_state.h>
#include <reel/internal/checks.h>
#include <reel/internal/subtape.h>
#include <reel/internal/variable_state.h>
#include <reel/mpi.h>
#include <reel/ops.h>

#include "tensors.h"

namespace reel::mpi {
namespace {

using namespace detail;

constexpr const char* op = "mpi::data_parallel";

struct Share {
  Tensor value;    // a function of the roots
  Tensors roots;   // stand for the inputs on this rank's own tape
  Tensors inputs;  // the same on all ranks

  void add_input(const Tensor& input) {
    roots.push_back(fresh_root(input.detach()));
    inputs.push_back(input);
  }
};

Tensors pull_back(const Share& share, const Tensor& gradient);

Tensor taped(const Tensor& total, const Share& share) {
  const auto forward = [&](const Tensors& /*inputs*/) {
    return Forward{{total}, [share](const Tensors& g) { return pull_back(share, g[0]); }};
  };
  return custom_op(op, share.inputs, forward, {.differentiable_pullback = true})[0];
}

/// All gradients travel in one bucket.
Tensors pull_back(const Share& share, const Tensor& gradient) {
  Share bucket = share;
  bucket.add_input(gradient);
  Tensor total = sum_over_ranks(op, [&] {
    const Tensor seed = bucket.roots.back().to(share.value.device()).to(share.value.dtype());
    Tensors parts = Subtape(op, share.value, share.roots)
                        .gradients(seed, {.retain_graph = true, .create_graph = modes.taping});
    for (Tensor& part : parts) part = flatten(part).to(parts[0].device());
    bucket.value = cat(parts);
    return modes.taping ? bucket.value : std::move(bucket.value);
  });
  total = total.to(share.inputs[0].device());
  if (modes.taping) total = taped(total, bucket);
  Tensors results;
  for (int64_t start = 0; const Tensor& input : share.inputs) {
    results.push_back(reshape(narrow(total, 0, start, input.numel()), input.shape()));
    start += input.numel();
  }
  return results;
}

/// Appends a weighted sum of a few elements, its square, and the square of their size. Summed over
/// the ranks, these tell whether all hold the same variable. A hash would not do, as ranks on
/// different CPUs round their updates differently.
void add_marks(const Tensor& value, std::vector<double>& marks) {
  constexpr int64_t sample_count = 7;
  const Tensor sample = flatten(value.detach())[slice({}, {}, value.numel() / sample_count + 1)];
  double total = 0, size = 0, weight = 1;
  for (const double each : sample.to_vector<double>()) {
    total += (weight += 0.37) * each;
    size += each * each;
  }
  marks.insert(marks.end(), {total, total * total, size});
}

void require_alike(std::span<const double> marks) {
  const double ranks = size();
  for (size_t k = 0; k < marks.size(); k += 3) {
    const double mean = marks[k] / ranks, variance = marks[k + 1] / ranks - mean * mean;
    if (variance > 1e-6 * marks[k + 2] / ranks + 1e-12)
      fail(op, "the ranks hold different values of variable ", k / 3,
           "; call mpi::broadcast_state first");
  }
}

/// One call of the closure on one rank.
class Evaluation {
 public:
  Evaluation(const Closure& loss, const std::vector<Variable>& variables, int64_t rows)
      : rows_(static_cast<double>(rows)), generator_(rng_state().to_vector<int64_t>()) {
    Substitution substitution;
    for (const Variable& variable : variables) {
      const Tensor value = variable;
      add_marks(value, marks_);
      if (!value.requires_grad()) continue;
      share_.add_input(value);
      substitution.add(variable, share_.roots.back());
    }
    const uint64_t seed = static_cast<uint64_t>(generator_[0]) + 0x9E3779B97F4A7C15 * rank();
    set_rng_state(tensor({static_cast<int64_t>(seed), generator_[1]}));
    share_.value = rows > 0 ? loss() : zeros({}, f32, variables[0].device());
    require_floating(op, share_.value);
    if (share_.value.numel() != 1)
      fail(op, "the closure must return one element, got shape ", share_.value.shape());
    draws_ = rng_state()[1].item<int64_t>() - generator_[1];
    effects_ = substitution.effects();
  }

  /// What all ranks add up: the entries named below, whether each input is used, and the marks.
  [[nodiscard]] Tensor summary() const {
    std::vector<double> entries{rows_ * share_.value.item(), rows_, static_cast<double>(draws_),
                                share_.value.dtype() == f64 ? 1.0 : 0.0};
    const auto used = Subtape(op, share_.value, share_.roots).reached_targets();
    entries.insert(entries.end(), used.begin(), used.end());
    entries.insert(entries.end(), marks_.begin(), marks_.end());
    return tensor(entries);
  }

  [[nodiscard]] Tensor finish(const std::vector<double>& sums) const {
    if (sums[all_rows] == 0) fail(op, "the shards of all ranks are empty");
    require_alike(std::span(sums).last(marks_.size()));
    commit(effects_);
    set_rng_state(tensor({generator_[0], generator_[1] + static_cast<int64_t>(sums[all_draws])}));
    // A variable that no rank uses stays off the tape, so that optimizers skip it.
    Share used{reshape(share_.value, {}) * (rows_ / sums[all_rows])};
    for (size_t k = 0; k < share_.roots.size(); ++k) {
      if (sums[first_use + k] == 0) continue;
      used.roots.push_back(share_.roots[k]);
      used.inputs.push_back(share_.inputs[k]);
    }
    return taped(full({}, sums[weighted_loss] / sums[all_rows], sums[in_f64] > 0 ? f64 : f32,
                      share_.value.device()),
                 used);
  }

 private:
  enum Entry : uint8_t { weighted_loss, all_rows, all_draws, in_f64, first_use };

  double rows_;
  std::vector<int64_t> generator_;
  int64_t draws_;
  std::vector<double> marks_;
  Share share_;
  Writes effects_;
};

}  // namespace

Closure data_parallel(Closure shard_loss, std::vector<Variable> variables, int64_t shard_rows) {
  if (!shard_loss) fail(op, "the closure is empty");
  if (variables.empty()) fail(op, "needs at least one variable");
  if (shard_rows < 0) fail(op, "needs shard_rows >= 0, got ", shard_rows);
  keep_distinct(variables);
  return [loss = std::move(shard_loss), variables = std::move(variables), shard_rows] {
    std::optional<Evaluation> own;
    const Tensor sums =
        sum_over_ranks(op, [&] { return own.emplace(loss, variables, shard_rows).summary(); });
    return own->finish(sums.to_vector<double>());
  };
}

}  // namespace reel::mpi
