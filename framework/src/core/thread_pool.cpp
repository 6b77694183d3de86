#include "core/thread_pool.h"

#include <pthread.h>
#include <reel/detail/fail.h>
#include <reel/internal/scratch.h>
#include <sched.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <exception>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "core/cpu_quota.h"
#include "core/lifetime.h"

namespace reel {
namespace detail {
namespace {

constexpr int max_threads = 1024;

std::atomic<int> chosen_threads = 0;

/// Spins for a moment, since the next event is usually near. False when it is time to sleep.
bool spin_until(const auto& happened) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(150);
  do {
    for (int i = 0; i < 64; ++i) {
      if (happened()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
    sched_yield();  // another process may need this core, or the thread that is waited for
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

/// Runs one job at a time. The caller claims tasks too, so it never waits for a worker to start.
class Pool {
 public:
  /// False if another job is running, perhaps around this one, or if the pool is closed.
  bool run(int count, void (*task)(const void*, int), const void* context) {
    if (!try_to_own()) return false;
    hire(num_threads() - 1);
    task_ = task;
    context_ = context;
    fegetmode(&float_mode_);
    unfinished_.store(count, std::memory_order_relaxed);
    offer(count);
    while (const std::optional<int> k = claim(true)) perform(*k);
    if (!spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
      for (int left = unfinished_; left != 0; left = unfinished_) unfinished_.wait(left);
    }
    const std::exception_ptr error = std::exchange(error_, nullptr);
    failed_.clear();
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

  /// Returns once no more workers exist than `num_threads` allows. It waits for a running job.
  void shrink() {
    while (hired_ >= num_threads() && !is_closed_) {
      if (try_to_own()) {
        dismiss_all();
        busy_.store(false, std::memory_order_release);
      } else {
        std::this_thread::sleep_for(std::chrono::microseconds(100));
      }
    }
  }

  /// Ends the workers for good, so later jobs run on their callers alone. A job can be running only
  /// if the process is exiting, and then its workers are left to the system.
  void close() {
    is_closed_ = true;
    if (try_to_own()) dismiss_all();
  }

  [[nodiscard]] bool is_awake() const {
    return sleepers_.load(std::memory_order_relaxed) == 0 && hired_ > 0;
  }

 private:
  bool try_to_own() { return !busy_.exchange(true, std::memory_order_acquire); }

  void offer(int count) {
    unclaimed_ = static_cast<uint32_t>(count);
    unclaimed_.notify_all();
  }

  /// The caller takes tasks from the front and workers from the back, so that from one kernel to
  /// the next each core tends to get the same part of a tensor.
  std::optional<int> claim(bool from_front) {
    uint32_t range = unclaimed_.load(std::memory_order_relaxed), rest = 0;
    do {
      if (range == 0) return std::nullopt;
      rest = from_front ? range + (1U << 16) : range - 1;
      if (rest >> 16 == (rest & 0xFFFF)) rest = 0;
    } while (!unclaimed_.compare_exchange_weak(range, rest, std::memory_order_acquire));
    return static_cast<int>(from_front ? range >> 16 : (range & 0xFFFF) - 1);
  }

  void perform(int k) {
    try {
      task_(context_, k);
    } catch (...) {
      if (!failed_.test_and_set()) error_ = std::current_exception();
    }
    if (--unfinished_ == 0) unfinished_.notify_one();
  }

  void hire(int wanted) {
    if (hired_ > wanted) dismiss_all();
    try {
      for (; hired_ < wanted; ++hired_) workers_.emplace_back(&Pool::serve, this);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The system has no more threads to give, so the job runs on those that exist.
    }
  }

  /// Offers each worker one task of a job with no function, which tells it to end.
  void dismiss_all() {
    task_ = nullptr;
    offer(hired_);
    for (std::thread& worker : std::exchange(workers_, {})) worker.join();
    hired_ = 0;
  }

  void serve() {
    for (;;) {
      if (const std::optional<int> k = claim(false)) {
        if (!task_) return;
        fesetmode(&float_mode_);
        perform(*k);
      } else if (!spin_until([&] { return unclaimed_.load() != 0; })) {
        ++sleepers_;
        unclaimed_.wait(0);
        --sleepers_;
      }
    }
  }

  alignas(64) std::atomic<uint32_t> unclaimed_ = 0;  // first << 16 | end, or 0
  void (*task_)(const void*, int) = nullptr;
  const void* context_ = nullptr;
  // Rounding and flush-to-zero are a thread's own, and no result may depend on who ran a task.
  femode_t float_mode_{};
  alignas(64) std::atomic<int> unfinished_ = 0;
  std::atomic<bool> busy_ = false, is_closed_ = false;
  std::atomic_flag failed_;
  std::exception_ptr error_;
  std::vector<std::thread> workers_;
  alignas(64) std::atomic<int> hired_ = 0, sleepers_ = 0;
};

/// A forked child has none of its parent's workers, and starts anew.
Pool& pool() {
  static Pool& instance = []() -> Pool& {
    static NeverDestroyed<Pool> storage;
    pthread_atfork(nullptr, nullptr, [] { new (&storage.value) Pool; });
    at_unload([] { storage.value.close(); });
    return storage.value;
  }();
  return instance;
}

}  // namespace

void run_tasks(int count, void (*task)(const void*, int), const void* context) {
  if (pool().run(count, task, context)) return;
  for (int k = 0; k < count; ++k) task(context, k);
}

int task_count(double nanoseconds) {
  const int threads = num_threads();
  if (threads == 1 || ScratchReserve::in_use()) return 1;
  // Waking a worker and moving data to its core must pay. Once it is at work, its half of the data
  // is best left with it, even for a short kernel.
  if (nanoseconds < 60e3)
    return pool().is_awake() ? std::min(threads, static_cast<int>(nanoseconds / 4e3)) : 1;
  // Several tasks a thread even out a late start, as long as each is worth its set-up.
  const auto worthwhile = static_cast<int>(std::min(nanoseconds / 25e3, 4.0 * threads));
  return worthwhile < threads ? worthwhile : worthwhile / threads * threads;
}

}  // namespace detail

void set_num_threads(int count) {
  if (count < 1 || count > detail::max_threads) {
    detail::fail("set_num_threads", "needs 1 to ", detail::max_threads, " threads, got ", count);
  }
  detail::chosen_threads = count;
  detail::pool().shrink();
}

int num_threads() {
  if (const int chosen = detail::chosen_threads.load(std::memory_order_relaxed)) return chosen;
  static const int available = [] {
    cpu_set_t cpus;
    const int allowed = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
    // Threads beyond a quota use it up early, and then all stand still until the next period.
    return std::min(allowed, detail::cpu_quota("/").value_or(allowed));
  }();
  return available;
}

}  // namespace reel
