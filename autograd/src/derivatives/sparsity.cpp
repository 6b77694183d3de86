// A forward sweep in which each element holds, in place of a tangent, the number of a set: that of
// the elements of x that it depends on. An op that only moves elements moves these with its own
// rule.
#include <reel/detail/thread_state.h>
#include <reel/internal/checks.h>
#include <reel/internal/jacobians.h>
#include <reel/internal/observer.h>
#include <reel/internal/subtape.h>
#include <reel/ops.h>

#include <algorithm>

#include "rules/batching.h"
#include "tape/compound_op.h"

namespace reel::detail {
namespace {

/// Sets of columns. Number 0 is the empty one, and 1 + j holds column j alone.
class Sets {
 public:
  Sets(int column_count, int64_t most_members) : most_members_(most_members), starts_{0, 0} {
    for (int column = 0; column < column_count; ++column) add({&column, 1});
  }

  [[nodiscard]] std::span<const int> members(int set) const {
    return {members_.data() + starts_[set], members_.data() + starts_[set + 1]};
  }
  /// All unions are then empty. f32 holds the numbers of so many sets exactly.
  [[nodiscard]] bool has_overflowed() const {
    return std::ssize(members_) > most_members_ || starts_.size() > 1 << 24;
  }

  int united(int a, int b) {
    if (members(a).size() < members(b).size()) std::swap(a, b);
    if (a == b || b == 0) return a;
    if (has_overflowed()) return 0;
    const std::span<const int> large = members(a), small = members(b);
    if (std::ranges::all_of(small,
                            [&](int column) { return std::ranges::binary_search(large, column); }))
      return a;
    if (latest_pair_ != std::pair(a, b)) {
      scratch_.clear();
      std::ranges::set_union(large, small, std::back_inserter(scratch_));
      latest_pair_ = {a, b};
      latest_union_ = add(scratch_);
    }
    return latest_union_;
  }

  /// It sorts the sets.
  int united(std::span<int> sets) {
    if (sets.size() <= 2) return sets.empty() ? 0 : united(sets.front(), sets.back());
    std::ranges::sort(sets);
    if (sets.front() == sets.back() || has_overflowed()) return sets.front();
    scratch_.clear();
    for (int last = 0; const int set : sets) {
      if (std::exchange(last, set) != set)
        scratch_.insert(scratch_.end(), members(set).begin(), members(set).end());
    }
    std::ranges::sort(scratch_);
    scratch_.erase(std::unique(scratch_.begin(), scratch_.end()), scratch_.end());
    return add(scratch_);
  }

 private:
  int add(std::span<const int> columns) {
    members_.insert(members_.end(), columns.begin(), columns.end());
    starts_.push_back(members_.size());
    return static_cast<int>(starts_.size()) - 2;
  }

  int64_t most_members_;
  std::vector<int> members_, scratch_;
  std::vector<size_t> starts_;
  std::pair<int, int> latest_pair_;
  int latest_union_ = 0;
};

constexpr uint32_t all_axes = ~0U;

class SetRules final : public ForwardRules {
 public:
  [[nodiscard]] bool gives_tangents() const override { return false; }

  explicit SetRules(Sets& sets) : sets_(sets) {}

  Tensor through_primitive(const char* op, Entry& entry, Tensors& given) override {
    constexpr Prim moving[] = {Prim::view,   Prim::reshape, Prim::overwrite, Prim::cat,
                               Prim::gather, Prim::convert, Prim::transfer};
    if (std::ranges::count(moving, entry.prim) > 0)
      return ForwardRules::through_primitive(op, entry, given);
    Tensors copies = given;
    const Tensor model = ForwardRules::through_primitive(op, entry, copies);  // for its form alone
    if (!model.defined()) return {};
    Tensor total;
    for (size_t k = 0; k < given.size(); ++k) {
      if (given[k].defined()) total = united(total, share_of(entry, k, given[k], model.shape()));
    }
    return like(model, total);
  }

  Tensors through_compound(Entry& entry, const Tensors& given) override {
    if (const std::optional<InnerTape> tape = entry.payload<SharedOp>()->opened(entry)) {
      return Subtape("jacobian", tape->outputs, tape->sources, Subtape::Reach::up_to_targets)
          .tangents(given, false, SetRules(sets_));
    }
    Tensor total;
    for (const Tensor& input : given) {
      if (input.defined()) total = united(total, reshape(folded(input, all_axes), {}));
    }
    Tensors outputs = ForwardRules::through_compound(entry, given);
    for (Tensor& output : outputs) {
      if (output.defined()) output = like(output, total);
    }
    return outputs;
  }

 private:
  static Tensor like(const Tensor& model, const Tensor& numbers) {
    return expand(numbers.to(model.dtype()).to(model.device()), model.shape());
  }

  /// What the output's elements take from input k, in a shape that broadcasts to theirs.
  Tensor share_of(Entry& entry, size_t k, const Tensor& input, const Shape& output) {
    if (is_elementwise(entry.prim)) return input;
    const uint32_t last = input.is_scalar() ? 0 : 1U << (input.ndim() - 1);
    switch (entry.prim) {
      case Prim::reduce:
        return k > 0 ? input : reshape(folded(input, entry.payload<ReduceAttrs>().axes), output);
      case Prim::matmul: {
        if (k == 2) return input;
        const auto& attrs = entry.payload<MatmulAttrs>();
        const bool is_transposed = k == 0 ? attrs.transpose_a : attrs.transpose_b;
        return folded(is_transposed ? transpose(input) : input, k == 0 ? last : last >> 1);
      }
      case Prim::scatter_add:
        return k == 0
                   ? input
                   : scattered(input, entry.inputs()[1], entry.payload<IndexAttrs>().axis, output);
      case Prim::softmax:
      case Prim::cumsum:
      case Prim::recurrence:
        return folded(input, last);
      case Prim::solve:
      case Prim::solve_triangular:
      case Prim::cholesky:
      case Prim::eigh:
      case Prim::svd:
      case Prim::qr:
      case Prim::pinv:
      case Prim::matrix_exp:
        return folded(input, last | last >> 1);
      case Prim::determinant:
        return reshape(folded(input, last | last >> 1), output);
      default:
        return reshape(folded(input, all_axes), {});
    }
  }

  Tensor united(const Tensor& a, const Tensor& b) {
    if (!a.defined()) return b;
    const Shape shape = broadcast_shapes("jacobian", a.shape(), b.shape());
    std::vector<int> left = expand(a, shape).to_vector<int>();
    const std::vector<int> right = expand(b, shape).to_vector<int>();
    for (size_t i = 0; i < left.size(); ++i) left[i] = sets_.united(left[i], right[i]);
    return tensor(left, shape);
  }

  /// The unions along those axes, which stay with a size of 1.
  Tensor folded(Tensor x, uint32_t axes) {
    Shape shape = x.shape();
    for (int axis = x.ndim() - 1; axis >= 0; --axis) {
      if ((axes >> axis & 1) == 0) continue;
      shape.set(axis, 1);
      x = with_axis_moved(x, axis, x.ndim() - 1);
    }
    std::vector<int> all = x.to_vector<int>(),
                     unions(static_cast<size_t>(count_of("jacobian", shape)));
    const size_t each = unions.empty() ? 0 : all.size() / unions.size();
    for (size_t i = 0; i < unions.size(); ++i)
      unions[i] = sets_.united(std::span(all).subspan(i * each, each));
    return tensor(unions, shape);
  }

  Tensor scattered(const Tensor& source, const Tensor& index, int axis, const Shape& output) {
    const Tensor places = reshape(arange(count_of("jacobian", output)), output);
    const Tensor rows = remainder(index.to(cpu), std::max<int64_t>(output[axis], 1));
    const auto targets = gather(places, axis, rows).to_vector<int64_t>();
    const auto numbers = expand(source, index.shape()).to_vector<int>();
    std::vector<std::vector<int>> parts(static_cast<size_t>(places.numel()));
    for (size_t i = 0; i < targets.size(); ++i) parts[targets[i]].push_back(numbers[i]);
    return tensor(
        parts | std::views::transform([&](std::vector<int>& each) { return sets_.united(each); }),
        output);
  }

  Sets& sets_;
};

}  // namespace

std::optional<Sparsity> sparsity_of(const Tensor& y, const Tensor& x, int64_t most_entries) {
  const Unobserved unobserved;
  const Subtape pass("jacobian", y, {&x, 1});
  if (pass.transparency() != Transparency::primitives || x.numel() >= 1 << 23) return {};
  most_entries = std::min<int64_t>(most_entries, 1 << 26);
  Sets sets(static_cast<int>(x.numel()), x.numel() + 4 * most_entries + (1 << 16));
  const Tensor seed = reshape(arange(x.numel(), x.dtype(), x.device()) + 1, x.shape());
  const Tensor numbers = pass.tangents({&seed, 1}, false, SetRules(sets))[0];
  if (sets.has_overflowed()) return {};
  const auto rows = numbers.defined() ? numbers.to_vector<int>()
                                      : std::vector<int>(static_cast<size_t>(y.numel()));
  int64_t count = 0;
  for (const int set : rows) count += std::ssize(sets.members(set));
  if (count > most_entries) return {};
  Sparsity sparsity{{0}, {}};
  for (const int set : rows) {
    sparsity.columns.insert(sparsity.columns.end(), sets.members(set).begin(),
                            sets.members(set).end());
    sparsity.starts.push_back(static_cast<int>(sparsity.columns.size()));
  }
  return sparsity;
}

}  // namespace reel::detail
