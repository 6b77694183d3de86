#include "tape/hidden_zeros.h"

#include <reel/internal/pending.h>
#include <reel/ops.h>

#include <algorithm>
#include <cmath>

#include "tape/rule.h"

namespace reel::detail {
namespace {

/// A doubt is followed over so many ops after a root. A longer way would double the work of a
/// compiled backward pass through all that comes after one.
constexpr uint8_t longest_way = 8;

bool is_one_of(Prim prim, std::initializer_list<Prim> list) {
  return std::ranges::count(list, prim) > 0;
}

bool only_moves(Prim prim) {
  return is_one_of(prim, {Prim::view, Prim::reshape, Prim::convert, Prim::transfer, Prim::gather});
}

bool is_decomposition(Prim prim) { return prim == Prim::eigh || prim == Prim::svd; }

/// Whether the entry is at its pole for some element. A tracer must assume so for later calls.
/// It assumes so too of a tensor with more elements than `most_read`.
bool may_be_at_pole(Entry& entry, int64_t most_read) {
  if (is_observed()) return true;
  SavedCall call(entry);
  if (is_decomposition(entry.prim)) {
    const Scoped untaped(modes.taping, false);
    return *layout_of(any(tied_columns(call))).as<uint8_t>() != 0;
  }
  const bool reads_output = entry.prim == Prim::sqrt || entry.prim == Prim::reduce;
  const Layout& witness = force(reads_output ? entry.outputs()[0] : call.in(0));
  if (witness.device >= 0 || !witness.dense || witness.numel > most_read) return true;
  const double pole = reads_output || entry.prim == Prim::pow ? 0 : 1;
  const auto finds = [&]<class T>(const T* first) {
    int found = 0;
    for (int64_t i = 0; i < witness.numel; ++i) found |= std::abs(first[i]) == T(pole) ? 1 : 0;
    return found != 0;
  };
  return witness.dtype == f32 ? finds(witness.as<float>()) : finds(witness.as<double>());
}

/// The vectors of a tied value have no derivative. They count as used if they have a gradient, or
/// if they are used beside their value, which may have multiplied that gradient by 0.
Tensor term_at_ties(Entry& entry, const Tensor& gradient, const Tensor& doubt) {
  SavedCall call(entry);
  const int64_t vector_rows = gradient.size(-2) - 1;
  const auto uses_vectors = [&](const Tensor& stacked) {
    return any(narrow(stacked, -2, 0, vector_rows) != 0, -2, {.keepdim = true});
  };
  Tensor is_used = uses_vectors(gradient);
  if (doubt.defined())
    is_used = is_used | (uses_vectors(doubt) & (narrow(doubt, -2, vector_rows, 1) != 0));
  const Tensor is_harmed = any(is_used & tied_columns(call), -1, {.keepdim = true});
  const Shape shape =
      entry.prim == Prim::svd ? call.in(0).shape() : narrow(gradient, -2, 0, vector_rows).shape();
  return expand(where(is_harmed, scalar(NAN, gradient.dtype()), 0), shape);
}

}  // namespace

HiddenZeros::HiddenZeros(const Subtape& pass)
    : pass_(pass), places_(pass.slots_.size()), is_used_(places_.size()), doubts_(places_.size()) {}

std::unique_ptr<HiddenZeros> HiddenZeros::of(const Subtape& pass, bool is_taped) {
  if (!pass.has_poles_) return nullptr;
  // Most passes have no op that could hide a pole, which is cheaper to see than a large tensor is.
  constexpr int64_t cheap_to_read = 1024;
  std::unique_ptr<HiddenZeros> found = search(pass, is_taped, cheap_to_read);
  return found && !is_observed() ? search(pass, is_taped, INT64_MAX) : std::move(found);
}

std::unique_ptr<HiddenZeros> HiddenZeros::search(const Subtape& pass, bool is_taped,
                                                 int64_t most_read) {
  // The slope of a norm at 0 is 0 by convention, so only its higher derivatives can be hidden.
  const auto is_at_pole = [&](const Subtape::Slot& slot) {
    Entry& entry = *slot.entry;
    return slot.runs && has_pole(entry) && !entry.released && pass.edges_of(slot)[0] >= 0 &&
           (is_taped || entry.prim != Prim::reduce) && may_be_at_pole(entry, most_read);
  };
  std::unique_ptr<HiddenZeros> found;
  bool is_needed = false;
  for (size_t at = pass.slots_.size(); at-- > 0;) {
    if (is_at_pole(pass.slots_[at])) {
      if (!found) found = std::make_unique<HiddenZeros>(pass);
      const bool is_spectrum = is_decomposition(pass.slots_[at].entry->prim);
      is_needed |= is_spectrum || found->may_flatten(at);
      found->places_[at] = {is_spectrum ? Source::spectrum : Source::root, 0, true};
    } else if (found) {
      is_needed |= found->locate(at);
    }
  }
  return is_needed ? std::move(found) : nullptr;
}

HiddenZeros::Source HiddenZeros::source_of(int32_t edge) const {
  return edge < 0 ? Source::none : places_[edge].source;
}

/// Notes how the entry follows a pole, and returns whether a doubt may start at it.
bool HiddenZeros::locate(size_t at) {
  const Entry& entry = *pass_.slots_[at].entry;
  const bool is_primitive = entry.kind == Entry::Kind::primitive;
  if (!is_primitive && entry.kind != Entry::Kind::root) return false;
  const bool moves = !is_primitive || only_moves(entry.prim);
  for (size_t input = 0; const int32_t edge : pass_.edges_of(pass_.slots_[at])) {
    // What divides by a root, or takes its logarithm, is itself infinite at the pole.
    const bool is_divisor =
        input++ == 1 && is_primitive && is_one_of(entry.prim, {Prim::div, Prim::strong_div});
    if (source_of(edge) == Source::none) continue;
    const Place& from = places_[edge];
    if (moves) {
      places_[at] = {from.source, from.distance};
    } else if (from.source == Source::root && from.distance < longest_way && !is_divisor &&
               (is_elementwise(entry.prim) || is_one_of(entry.prim, {Prim::reduce, Prim::cat})) &&
               entry.prim != Prim::log) {
      const auto distance = static_cast<uint8_t>(from.distance + 1);
      if (!concerns(at) || distance < places_[at].distance) places_[at] = {Source::root, distance};
    }
  }
  return may_flatten(at);
}

/// Whether the entry's slope may be 0 just because a root before it is at its pole. A factor that
/// follows no root is smooth, so where it is 0 the product's slope in the other factor truly is.
bool HiddenZeros::may_flatten(size_t at) const {
  const Entry& entry = *pass_.slots_[at].entry;
  if (entry.kind != Entry::Kind::primitive || !is_elementwise(entry.prim)) return false;
  const std::span<const int32_t> edges = pass_.edges_of(pass_.slots_[at]);
  if (source_of(edges[0]) != Source::root) return false;
  if (entry.prim == Prim::mul) return source_of(edges[1]) == Source::root;
  return is_one_of(entry.prim, {Prim::square, Prim::pow, Prim::cos, Prim::cosh, Prim::huber});
}

/// What the entry's own rule gives for that input.
Tensor HiddenZeros::pulled(size_t at, int input, const Tensor& gradient) const {
  Entry& entry = *pass_.slots_[at].entry;
  if (entry.kind == Entry::Kind::root) return gradient;
  Pull step(entry, gradient);
  step.input = input;
  const Tensor result = rule_for(entry.prim).pull(step);
  const bool was_scalar = input < 8 && (entry.scalar_inputs >> input & 1);
  return was_scalar && result.defined() ? sum(abs(result)) : result;
}

void HiddenZeros::add_doubt(int32_t edge, Tensor doubt) {
  if (doubt.defined()) doubts_[edge] = plus(std::move(doubts_[edge]), abs(doubt));
}

Tensor HiddenZeros::term_at_pole(size_t at, const Tensor& gradient) const {
  Entry& entry = *pass_.slots_[at].entry;
  const Tensor& doubt = doubts_[at];
  const bool is_taped = modes.taping;
  const Scoped untaped(modes.taping, false);
  if (is_decomposition(entry.prim)) return term_at_ties(entry, gradient.detach(), doubt);
  if (!doubt.defined()) return {};
  const Tensor hidden = where(gradient == 0, doubt, 0);
  if (entry.prim != Prim::reduce) {
    const Tensor slope = pulled(at, 0, hidden);
    return where(isinf(slope), slope, 0);
  }
  // This term is 0, as the gradient is, and has an infinite slope, so a second derivative shows it.
  const Tensor is_hidden =
      unreduce((hidden != 0) & (entry.outputs()[0] == 0), entry.payload<ReduceAttrs>());
  const Scoped taped(modes.taping, is_taped);
  return sqrt(where(is_hidden, entry.inputs()[0], 0));
}

void HiddenZeros::pull(size_t at, const Tensor& gradient, Tensor* gradients) {
  const std::span<const int32_t> edges = pass_.edges_of(pass_.slots_[at]);
  if (is_used_[at]) doubts_[at] = ones_like(gradient);
  if (places_[at].is_pole)
    gradients[edges[0]] = plus(std::move(gradients[edges[0]]), term_at_pole(at, gradient));

  const Scoped untaped(modes.taping, false);
  const Tensor doubt = std::move(doubts_[at]);
  const bool flattens = may_flatten(at);
  for (int input = 0; input < std::ssize(edges); ++input) {
    const int32_t edge = edges[input];
    if (source_of(edge) == Source::none) continue;
    if (source_of(edge) == Source::spectrum && places_[at].source != Source::spectrum) {
      is_used_[edge] = true;
    } else if (doubt.defined() && source_of(edge) == places_[at].source) {
      add_doubt(edge, pulled(at, input, doubt));
    }
    if (!flattens || source_of(edge) != Source::root) continue;
    const Tensor counts = doubt.defined() ? (gradient != 0) | (doubt != 0) : gradient != 0;
    const Tensor ones = counts.to(gradient.dtype()), slope = pulled(at, input, ones);
    add_doubt(edge, where(slope == 0, slope.is_scalar() ? sum(ones) : ones, 0));
  }
}

Tensor HiddenZeros::tangent_to_keep(size_t at, const Tensors& given) const {
  return may_flatten(at) ? given[0] : Tensor();
}

}  // namespace reel::detail
