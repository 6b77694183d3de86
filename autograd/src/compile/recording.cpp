#include "compile/recording.h"

#include <reel/detail/fail.h>

#include <algorithm>

namespace reel::detail {

Form::Form(const Tensor& x) : is_defined_(x.defined()), is_taped_(x.requires_grad()) {
  if (is_defined_) layout_ = layout_of(x);
}

std::string Form::text() const {
  if (!is_defined_) return "undefined";
  return join(layout_.dtype, " ", shape_of(layout_), layout_.contiguous ? "" : " strided",
              layout_.device < 0 ? "" : join(" on ", Device{layout_.device}),
              is_taped_ ? " on the tape" : "");
}

CellName::CellName(const Cell& cell) {
  if (cell.id() != generator().id()) cell_ = cell;
}

Key::Key(const FlatCall& call)
    : types(call.types), taping(modes.taping), words(call.words), variables(call.variables) {
  for (const Tensor* argument : call.tensors) arguments.emplace_back(*argument);
}

bool Key::suits(const FlatCall& call) const {
  if (call.types != types || modes.taping != taping || call.words != words) return false;
  for (size_t k = 0; k < arguments.size(); ++k) {
    if (!arguments[k].fits(*call.tensors[k])) return false;
  }
  return std::ranges::all_of(flags, [](const UsedFlag& flag) {
    return !flag.value || *flag.value == flag.state->value.load(std::memory_order_relaxed);
  });
}

bool Key::is_stale() const {
  const auto is_outdated = [](const UsedFlag& flag) {
    return flag.version != flag.state->version.load(std::memory_order_relaxed);
  };
  return !handles->is_intact() || std::ranges::any_of(flags, is_outdated);
}

bool Key::read_outer_inputs(Inputs& inputs) const {
  for (const auto& [cell, form, capture] : outer_inputs) {
    inputs.push_back(cell ? &(*cell)->read() : &capture);
    if (cell && !form.fits(*inputs.back())) return false;
  }
  return true;
}

std::string Key::text() const {
  std::string text;
  for (const Form& form : arguments) text += join(text.empty() ? "" : ", ", form.text());
  return join("(", text, taping ? ")" : ") under NoGrad");
}

bool Path::passes_beyond_sources(const Inputs& inputs) const {
  if (!taping.has_pass && !taping.accumulates) return false;
  for (const Taping::Source& source : taping.sources) {
    const Tensor& start = tensor_of(source, inputs);
    if (!source.is_input && entry_of(start)->kind == Entry::Kind::leaf) continue;
    const auto target_of = [&](const Taping::Source& other) {
      return other.is_target && &other != &source ? entry_of(tensor_of(other, inputs)) : nullptr;
    };
    // An argument's tape may grow with each call, so the search ends where nothing can be found.
    uint64_t oldest = taping.accumulates ? 0 : UINT64_MAX;
    for (const Taping::Source& other : taping.sources) {
      if (const Entry* target = target_of(other)) oldest = std::min(oldest, target->sequence);
    }
    for (const Entry* entry : entries_behind(start, oldest)) {
      if (taping.accumulates && entry->kind == Entry::Kind::leaf) return true;
      if (std::ranges::count(taping.sources, entry, target_of) > 0) return true;
    }
  }
  return false;
}

void Path::tape(SharedOp op, const Inputs& inputs, const std::vector<size_t>& chosen,
                Tensor* results) const {
  Inputs links;
  links.reserve(taping.sources.size());
  for (const Taping::Source& source : taping.sources) links.push_back(&tensor_of(source, inputs));
  const Tensor whole = tape_whole(std::move(op), links);
  for (const size_t k : chosen) project(whole, k, results[k]);
}

size_t Recording::path_count() const {
  return paths.size() - static_cast<size_t>(std::ranges::count(paths, nullptr));
}

std::string Recording::text() const {
  if (!refusal.empty()) return join(key.text(), ": runs eagerly, because ", refusal);
  if (!paths[0]) return join(key.text(), ": paths: ", path_count(), "; ", describe(*program));
  const std::lock_guard lock(paths[0]->mutex);
  const auto& both = paths[0]->both_passes;
  return join(key.text(), ": ", describe(both.empty() ? *program : *both[0]->program));
}

}  // namespace reel::detail
