#include "compile/recording.h"

#include <reel/detail/fail.h>

#include <algorithm>

namespace reel::detail::replay {

TensorSpec::TensorSpec(const Tensor& x) : is_defined_(x.defined()), is_taped_(x.requires_grad()) {
  if (is_defined_) layout_ = layout_of(x);
}

CacheKey::CacheKey(const FlatCall& call)
    : types(call.types), taping(modes.taping), words(call.words), variables(call.variables) {
  for (const Tensor* argument : call.tensors) arguments.emplace_back(*argument);
}

bool CacheKey::suits(const FlatCall& call) const {
  if (call.types != types || modes.taping != taping || call.words != words) return false;
  for (size_t k = 0; k < arguments.size(); ++k) {
    if (!arguments[k].fits(*call.tensors[k])) return false;
  }
  return std::ranges::all_of(flags, [](const UsedFlag& flag) {
    return !flag.value || *flag.value == flag.state->value.load(std::memory_order_relaxed);
  });
}

bool CacheKey::is_stale() const {
  const auto is_outdated = [](const UsedFlag& flag) {
    return flag.version != flag.state->version.load(std::memory_order_relaxed);
  };
  return std::ranges::any_of(flags, is_outdated);
}

bool CacheKey::read_outer_inputs(Inputs& inputs, CellReads& reads) const {
  const size_t first = inputs.size();
  const CellSection& section = reads.section.emplace();
  for (const auto& [cell, spec, capture] : outer_inputs) {
    if (cell && !section.owns(**cell)) break;
    inputs.push_back(cell ? &(*cell)->read() : &capture);
    if (cell && !spec.fits(*inputs.back())) return false;
  }
  if (inputs.size() == first + outer_inputs.size()) [[likely]]
    return true;

  reads.section.reset();
  inputs.resize(first);
  reads.copies.reserve(outer_inputs.size());
  for (const auto& [cell, spec, capture] : outer_inputs) {
    inputs.push_back(cell ? &reads.copies.emplace_back((*cell)->get()) : &capture);
    if (cell && !spec.fits(*inputs.back())) return false;
  }
  return true;
}

Inputs Taping::links(const Inputs& inputs) const {
  Inputs all;
  all.reserve(sources.size());
  for (const auto [is_input, position] : sources)
    all.push_back(is_input ? inputs[position] : &entries[position]);
  return all;
}

bool Taping::passes_beyond_sources(const Inputs& inputs) const {
  if (targets.empty() && !accumulates) return false;
  const auto link = [&](size_t k) -> const Tensor& {
    return sources[k].is_input ? *inputs[sources[k].position] : entries[sources[k].position];
  };
  for (size_t k = 0; k < sources.size(); ++k) {
    if (!sources[k].is_input && entry_of(link(k))->kind == Entry::Kind::leaf) continue;
    const auto entry_of_other = [&](size_t target) {
      return target != k ? entry_of(link(target)) : nullptr;
    };
    // An argument's tape may grow with each call, so the search ends where nothing can be found.
    uint64_t oldest = accumulates ? 0 : UINT64_MAX;
    for (const size_t target : targets) {
      if (const Entry* other = entry_of_other(target)) oldest = std::min(oldest, other->sequence);
    }
    for (const Entry* entry : entries_behind(link(k), oldest)) {
      if (accumulates && entry->kind == Entry::Kind::leaf) return true;
      if (std::ranges::count(targets, entry, entry_of_other) > 0) return true;
    }
  }
  return false;
}

TreeSize Recording::size() const {
  const auto gaps = static_cast<size_t>(std::ranges::count(paths, nullptr));
  return {paths.size() - gaps, tree.ops.size(), paths.back()->op_count};
}

std::string Recording::text() const {
  if (obstacle) return join(signature, ": runs eagerly, because ", obstacle->text());
  if (!paths[0]) return join(signature, ": paths: ", size().paths, "; ", describe(*program));
  const auto both_passes = paths[0]->taped ? paths[0]->taped->latest_gradient_program() : nullptr;
  return join(signature, ": ", describe(both_passes ? *both_passes : *program));
}

}  // namespace reel::detail::replay
