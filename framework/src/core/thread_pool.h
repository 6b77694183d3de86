// Shares a kernel's work among threads.
#pragma once

#include <reel/detail/visibility.h>

#include <algorithm>
#include <cstdint>

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// Calls `task(context, k)` for each k below `count`, on this thread and on any worker that is
/// free.
void run_tasks(int count, void (*task)(const void* context, int k), const void* context);

/// How many tasks to make of work that takes one thread about `nanoseconds`: 1 where threads lose.
int task_count(double nanoseconds);

/// Calls `body(begin, end)` on ranges that together cover [0, count). No result may depend on where
/// the ranges end. `item_nanoseconds` is a rough cost of one index.
template <class Body>
void parallel_for(int64_t count, double item_nanoseconds, const Body& body) {
  constexpr double least_shared = 8e3;  // `task_count` asks more of a worker that sleeps
  const double total = static_cast<double>(count) * item_nanoseconds;
  const int64_t tasks = total < least_shared ? 1 : std::min<int64_t>(task_count(total), count);
  if (tasks <= 1) return body(int64_t{0}, count);
  const auto task = [&](int k) {
    const int64_t share = count / tasks, extra = count % tasks;
    const int64_t begin = k * share + std::min<int64_t>(k, extra);
    body(begin, begin + share + (k < extra ? 1 : 0));
  };
  run_tasks(
      static_cast<int>(tasks),
      [](const void* context, int k) { (*static_cast<decltype(&task)>(context))(k); }, &task);
}

}  // namespace reel::detail

REEL_INTERNAL_END
