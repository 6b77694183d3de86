#include "trace/routes.h"

#include <algorithm>

namespace reel::detail {

void Routes::insert(Entry* entry, Route route, size_t op) {
  if (entry->kind == Entry::Kind::leaf) {
    inner_leaves_.push_back(Access::share(nullptr, entry));
    return others_.add(entry, route);
  }
  const Inner added{entry->sequence, entry, route, op};
  if (inner_.empty()) inner_.reserve(32);
  inner_.insert(std::ranges::lower_bound(inner_, added.sequence, {}, &Inner::sequence), added);
}

const Routes::Inner* Routes::find(const Entry* entry) const {
  if (!entry || inner_.empty() || entry->sequence < inner_[0].sequence) return nullptr;
  if (const Inner* recent = by_age(entry)) return recent;
  const auto found = std::ranges::lower_bound(inner_, entry->sequence, {}, &Inner::sequence);
  const bool is_there =
      found != inner_.end() && found->entry == entry && found->sequence == entry->sequence;
  return is_there ? &*found : nullptr;
}

bool Routes::is_inner(const Entry* entry) const {
  const Route* const other = entry ? others_.find(entry) : nullptr;
  return other ? other->entry < 0 : find(entry) != nullptr;
}

Route Routes::search(const Entry* entry, Tensors& outer_entries) {
  if (const Inner* inner = find(entry)) return inner->route;
  if (const Route* known = others_.find(entry)) return *known;
  const Route route{true, static_cast<int32_t>(outer_entries.size())};
  if (outer_entries.empty()) outer_entries.reserve(8);
  outer_entries.push_back(Access::share(nullptr, const_cast<Entry*>(entry)));
  others_.add(entry, route);
  return route;
}

bool Routes::is_private_tape(std::span<const Tensor* const> tensors) const {
  PooledList<int32_t> references(inner_.size());
  const auto count = [&](const Tensor& x) {
    if (const Inner* inner = find(entry_of(x))) ++references[inner - inner_.data()];
  };
  for (const Tensor* x : tensors) count(*x);
  // An entry comes after its inputs, so all of its references are counted when its turn comes.
  for (size_t k = inner_.size(); k-- > 0;) {
    if (references[k] == 0) continue;
    auto& entry = const_cast<Entry&>(*inner_[k].entry);
    if (entry.released || entry.refs.count() != references[k]) return false;
    std::for_each_n(entry.inputs(), entry.input_count, count);
  }
  return true;
}

}  // namespace reel::detail
