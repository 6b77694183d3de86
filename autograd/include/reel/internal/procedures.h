// Ops whose work is a function on lists of tensors, for the solvers.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/internal/graph.h>
#include <reel/scan.h>

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// Tells such ops apart: two with equal identities compute the same.
struct Identity {
  /// That of something made from this one, in the way that the words stand for.
  [[nodiscard]] Identity with(std::initializer_list<int64_t> more,
                              const std::vector<bool>& marks = {}) const;
  [[nodiscard]] bool is_same(const Identity& other) const;

  std::string name;
  std::vector<int64_t> words = {};
  std::shared_ptr<const Callee> source = {};  // the recording that it runs, if any
  /// False if it depends on more than its operands, so that no program may call it later.
  bool is_recordable = true;
};

/// Calls `f` on the host, as one op that a program can hold and `vmap` repeats for each sample. The
/// operands are off the tape.
Tensors call_host_function(Identity identity, ListFunction f, Tensors operands);

/// `while_loop` for functions that do the same on each call, and so are traced only once.
Tensors repeat_while(const ListCondition& condition, const ListFunction& step, Tensors start,
                     int64_t max_iterations = INT64_MAX);

inline Tensors joined(Tensors first, std::span<const Tensor> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Tensors part_of(const Tensors& list, size_t first, size_t count) {
  const std::span<const Tensor> part = std::span(list).subspan(first, count);
  return {part.begin(), part.end()};
}

inline Tensors rest_of(const Tensors& list, size_t first) {
  return part_of(list, first, list.size() - first);
}

inline Tensors detached(Tensors list) {
  for (Tensor& each : list) each = Access::share(Access::array(each), nullptr);
  return list;
}

}  // namespace reel::detail

REEL_INTERNAL_END
