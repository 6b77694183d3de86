#include "parameter_order.h"

#include <reel/detail/thread_state.h>
#include <reel/internal/observer.h>
#include <reel/ops.h>

#include <algorithm>
#include <bit>
#include <map>

namespace reel::detail {
namespace {

// Fingerprints are stored, so neither this hash nor the choice of elements may change.
uint64_t mixed(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 32;
}

uint64_t hash_of(const Fingerprints& list) {
  uint64_t hash = 1;
  for (const int64_t each : list) hash = mixed(hash, static_cast<uint64_t>(each));
  return hash;
}

}  // namespace

Fingerprints fingerprints_of(const std::vector<Variable>& parameters) {
  constexpr int64_t most_elements = 256;
  const Unobserved unobserved;
  Fingerprints list;
  for (const Variable& parameter : parameters) {
    const Tensor value = parameter.detach();
    uint64_t hash = 1;
    for (const int64_t size : value.shape()) hash = mixed(hash, static_cast<uint64_t>(size));
    const int64_t step = value.numel() / most_elements + 1;
    for (const double element : flatten(value)[slice({}, {}, step)].to_vector<double>())
      hash = mixed(hash, std::bit_cast<uint64_t>(element));
    list.push_back(static_cast<int64_t>(hash));
  }
  return list;
}

std::vector<size_t> saved_positions(const Fingerprints& saved, const Fingerprints& present) {
  const size_t count = saved.size();
  std::vector<size_t> positions(count, count);
  std::vector<bool> is_taken(count);
  const auto give = [&](size_t k, size_t position) { is_taken[positions[k] = position] = true; };
  std::multimap<int64_t, size_t> moved;
  for (size_t k = 0; k < count; ++k)
    saved[k] == present[k] ? give(k, k) : void(moved.emplace(saved[k], k));
  for (size_t k = 0; k < count; ++k) {
    const auto found = moved.lower_bound(present[k]);
    if (positions[k] < count || found == moved.end() || found->first != present[k]) continue;
    give(k, found->second);
    moved.erase(found);
  }
  for (size_t k = 0; k < count; ++k) {
    if (positions[k] == count && !is_taken[k]) give(k, k);
  }
  for (size_t k = 0, next = 0; k < count; ++k) {
    if (positions[k] < count) continue;
    while (is_taken[next]) ++next;
    give(k, next);
  }
  return positions;
}

void ParameterOrder::note_saved(const Fingerprints& list) {
  latest_[count_++ % latest_.size()] = hash_of(list);
}

bool ParameterOrder::has_saved(const Fingerprints& list) const {
  return std::find(latest_.begin(), latest_.end(), hash_of(list)) != latest_.end();
}

}  // namespace reel::detail
