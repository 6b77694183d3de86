// The only place that calls MPI.
#pragma once

#include <cstdint>
#include <exception>

#include <reel/detail/layout.h>

namespace reel::detail {

/// Comes before every exchange, and is the same message whatever follows, so that ranks which have
/// parted ways learn of it and do not wait. Throws on all ranks unless they pass the same `op` and
/// `signature`, or if any passes a `failure`.
void meet(const char* op, uint64_t signature, const std::exception_ptr& failure = {});

/// Replaces the contiguous CPU elements by their sums over all ranks.
void sum_in_place(const Layout& x);
/// Replaces the bytes by those of `root`.
void copy_from_rank(int root, void* bytes, int64_t count);

}  // namespace reel::detail
