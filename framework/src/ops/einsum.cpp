// Einstein summation, lowered to views, sums and matrix products.
#include <reel/detail/thread_state.h>
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/ops.h>

#include <algorithm>
#include <map>
#include <string>
#include <tuple>

#include "ops/view_maps.h"

namespace reel {
namespace {

using namespace detail;

constexpr const char* op = "einsum";

/// One character an axis: letters, and for the axes under an ellipsis the tail of `batch_labels`.
using Labels = std::string;
constexpr std::string_view batch_labels = "01234567";

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels those_of(const Labels& labels, const auto& wanted) {
  Labels chosen;
  std::ranges::copy_if(labels, std::back_inserter(chosen), wanted);
  return chosen;
}

/// Spells out the ellipsis of one term, given the number of axes that `dots(letters)` leaves it.
Labels labels_of(std::string term, const auto& dots) {
  const size_t at = term.find("...");
  if (at != std::string::npos) term.erase(at, 3);
  for (const char c : term) {
    if ((c < 'a' || c > 'z') && (c < 'A' || c > 'Z')) {
      fail(op, "the equation takes letters, commas, one \"->\" and one \"...\" a term, got '",
           std::string(1, c), "'");
    }
  }
  if (at == std::string::npos) return term;
  return term.insert(
      at, batch_labels.substr(max_rank - std::max(dots(static_cast<int>(term.size())), 0)));
}

struct Term {
  Tensor values;
  Labels labels;  // each once, and none of size 1
};

class Contraction {
 public:
  Contraction(std::string equation, const Tensors& operands) {
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    const std::string inputs = equation.substr(0, arrow) + ',';
    const auto count = static_cast<size_t>(std::ranges::count(inputs, ','));
    if (count != operands.size())
      fail(op, "\"", equation, "\" has ", count, " terms, got ", operands.size(), " operands");
    for (const Tensor& operand : operands) dtype_ = promoted(dtype_, layout_of(op, operand).dtype);
    if (dtype_ == u8) dtype_ = i32;  // as in all arithmetic

    Labels named;
    size_t start = 0;
    for (const Tensor& operand : operands) {
      const std::string term = inputs.substr(start, inputs.find(',', start) - start);
      start += term.size() + 1;
      const Labels labels = labels_of(term, [&](int letters) { return operand.ndim() - letters; });
      if (labels.size() != operand.shape().size())
        fail(op, "\"", term, "\" does not fit shape ", operand.shape());
      add(operand.to(dtype_), labels);
      named += labels;
    }
    read_output(arrow == std::string::npos ? nullptr : equation.c_str() + arrow + 2, named);
  }

  Tensor result() {
    for (size_t i = 0; i < terms_.size(); ++i) sum_unshared(i);
    while (terms_.size() > 1) contract_cheapest_pair();
    Shape shape;
    for (const char label : output_) shape.push_back(sizes_.at(label));
    const Labels present =
        those_of(output_, [&](char label) { return has(terms_[0].labels, label); });
    return reshape(arranged(terms_[0], present), shape);
  }

 private:
  /// Takes the diagonal of repeated labels, and drops axes of size 1, which broadcast.
  void add(const Tensor& operand, const Labels& labels) {
    ViewAttrs map = empty_view(operand.shape());
    Labels kept;
    for (int axis = 0; axis < operand.ndim(); ++axis) {
      const char label = labels[axis];
      const int64_t size = operand.size(axis);
      int64_t& known = sizes_.try_emplace(label, size).first->second;
      if (known == 1) known = size;
      if ((size != 1 && size != known) ||
          size != operand.size(static_cast<int>(labels.find(label)))) {
        fail(op, "the sizes of '", has(Labels(batch_labels), label) ? "..." : std::string(1, label),
             "' differ, at axis ", axis, " of shape ", operand.shape());
      }
      if (size == 1) continue;
      if (has(kept, label)) {
        map.follows[axis] = static_cast<int8_t>(kept.find(label));
      } else {
        keep_axis(map, axis);
        kept += label;
      }
    }
    terms_.push_back({apply(Prim::view, map, operand), kept});
  }

  void read_output(const char* given, const Labels& named) {
    const Labels batch =
        those_of(Labels(batch_labels), [&](char label) { return has(named, label); });
    if (given) {
      output_ = labels_of(given, [&](int /*letters*/) { return static_cast<int>(batch.size()); });
    } else {
      output_ = those_of(
          named, [&](char c) { return !has(batch, c) && std::ranges::count(named, c) == 1; });
      std::ranges::sort(output_ += batch);
    }
    if (output_.size() > max_rank) fail_rank(op, output_.size());
    for (const char label : output_) {
      if (!has(named, label) || std::ranges::count(output_, label) > 1) {
        fail(op, "'", std::string(1, label),
             "' must be in an operand, and only once in the output");
      }
    }
  }

  /// Whether the output, or a term other than these two, has the label.
  [[nodiscard]] bool is_needed(char label, size_t a, size_t b) const {
    for (size_t i = 0; i < terms_.size(); ++i) {
      if (i != a && i != b && has(terms_[i].labels, label)) return true;
    }
    return has(output_, label);
  }

  void sum_unshared(size_t i) {
    Term& term = terms_[i];
    std::vector<int> axes;
    for (size_t axis = 0; axis < term.labels.size(); ++axis) {
      if (!is_needed(term.labels[axis], i, i)) axes.push_back(static_cast<int>(axis));
    }
    if (axes.empty()) return;
    term = {sum(term.values, axes).to(dtype_),
            those_of(term.labels, [&](char c) { return is_needed(c, i, i); })};
  }

  [[nodiscard]] double extent(const Labels& labels) const {
    double product = 1;
    for (const char label : labels) product *= static_cast<double>(sizes_.at(label));
    return product;
  }

  static Tensor arranged(const Term& term, const Labels& order) {
    std::vector<int> axes;
    for (const char label : order) axes.push_back(static_cast<int>(term.labels.find(label)));
    return permute(term.values, axes);
  }

  /// Greedy: the pair whose product takes the fewest multiplications goes first. Among very many
  /// terms it looks only for a partner of the first one, so that the search does not outgrow the
  /// work.
  void contract_cheapest_pair() {
    constexpr size_t most_compared = 16;
    size_t first = 0, second = 1;
    const auto cost = [&](size_t a, size_t b) {
      return extent(terms_[a].labels +
                    those_of(terms_[b].labels, [&](char c) { return !has(terms_[a].labels, c); }));
    };
    double least = cost(first, second);
    for (size_t a = 0; a < (terms_.size() > most_compared ? 1 : terms_.size()); ++a) {
      for (size_t b = a + 1; b < std::min(terms_.size(), 4 * most_compared); ++b) {
        if (const double own = cost(a, b); own < least)
          std::tie(least, first, second) = std::tuple(own, a, b);
      }
    }
    terms_[first] = contracted(first, second);
    terms_.erase(terms_.begin() + static_cast<int64_t>(second));
  }

  [[nodiscard]] Term contracted(size_t first, size_t second) const {
    const Term &a = terms_[first], &b = terms_[second];
    const Labels shared = those_of(a.labels, [&](char c) { return has(b.labels, c); });
    const Labels batch = those_of(shared, [&](char c) { return is_needed(c, first, second); });
    const Labels inner = those_of(shared, [&](char c) { return !has(batch, c); });
    const Labels rows = those_of(a.labels, [&](char c) { return !has(shared, c); });
    const Labels columns = those_of(b.labels, [&](char c) { return !has(shared, c); });
    const auto matrices = [&](const Term& term, const Labels& down, const Labels& across) {
      const auto size = [&](const Labels& labels) { return static_cast<int64_t>(extent(labels)); };
      return reshape(arranged(term, batch + down + across),
                     {size(batch), size(down), size(across)});
    };
    const Tensor left = matrices(a, rows, inner), right = matrices(b, inner, columns);
    const Labels labels = batch + rows + columns;
    if (labels.size() > max_rank) fail_rank(op, labels.size());
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_.at(label));
    // A product writes short rows faster than a broadcast does, but has no strong zeros.
    const bool is_large_outer = !rows.empty() && !columns.empty() && extent(labels) >= 1 << 16 &&
                                is_floating(dtype_) &&
                                !(modes.taping && (left.requires_grad() || right.requires_grad()));
    return {reshape(inner.empty() && !is_large_outer ? left * right : matmul(left, right), shape),
            labels};
  }

  std::vector<Term> terms_;
  std::map<char, int64_t> sizes_;
  Labels output_;
  DType dtype_ = boolean;
};

}  // namespace

Tensor einsum(std::string_view equation, const Tensors& operands) {
  return Contraction(std::string(equation), operands).result();
}

}  // namespace reel
