#include "core/thread_pool.h"

#include <reel/detail/fail.h>
#include <reel/internal/builtins.h>
#include <reel/internal/scratch.h>
#include <reel/internal/system.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "core/lifetime.h"

#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>
#endif

namespace reel {
namespace detail {
namespace {

constexpr int max_threads = 1024;

std::atomic<int> chosen_threads = 0;

/// A thread's rounding and flush-to-zero. MinGW's `fesetenv` leaves out those of the SIMD unit.
struct FloatMode {
#if defined(__x86_64__) || defined(_M_X64)
  void read() { mode = _mm_getcsr(); }
  void apply() const { _mm_setcsr(mode); }
  unsigned mode = 0;
#else
  void read() { std::fegetenv(&mode); }
  void apply() const { std::fesetenv(&mode); }
  std::fenv_t mode{};
#endif
};

/// Spins for a moment, since the next event is usually near. False when it is time to sleep.
bool spin_until(const auto& happened) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(150);
  do {
    for (int i = 0; i < 64; ++i) {
      if (happened()) return true;
      REEL_PAUSE();
    }
    std::this_thread::yield();  // another process may need this core, or the thread that is waited
                                // for
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

/// Where threads sleep until something has happened. `std::atomic::wait` would do, but GCC 12's
/// loses wake-ups on systems with no futex.
class Sleepers {
 public:
  void sleep_until(const auto& happened) {
    std::unique_lock lock(mutex_);
    ++count_;
    woken_.wait(lock, happened);
    --count_;
  }
  /// To be called once it has.
  void wake() {
    if (count_ == 0) return;
    std::unique_lock{mutex_}.unlock();  // so that none is between its test and its sleep
    woken_.notify_all();
  }
  [[nodiscard]] bool is_empty() const { return count_.load(std::memory_order_relaxed) == 0; }

 private:
  std::atomic<int> count_ = 0;
  std::mutex mutex_;
  std::condition_variable woken_;
};

/// Runs one job at a time. The caller claims tasks too, so it never waits for a worker to start.
class Pool {
 public:
  /// False if another job is running, perhaps around this one, or if the pool is closed.
  bool run(int count, void (*task)(const void*, int), const void* context) {
    if (!try_to_own()) return false;
    hire(num_threads() - 1);
    task_ = task;
    context_ = context;
    float_mode_.read();
    unfinished_.store(count, std::memory_order_relaxed);
    offer(count);
    while (const std::optional<int> k = claim(true)) perform(*k);
    const auto is_finished = [&] { return unfinished_ == 0; };
    if (!spin_until(is_finished)) waiting_caller_.sleep_until(is_finished);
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

  [[nodiscard]] bool is_awake() const { return idle_workers_.is_empty() && hired_ > 0; }

 private:
  bool try_to_own() { return !busy_.exchange(true, std::memory_order_acquire); }

  void offer(int count) {
    unclaimed_ = static_cast<uint32_t>(count);
    idle_workers_.wake();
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
    if (--unfinished_ == 0) waiting_caller_.wake();
  }

  void hire(int wanted) {
    if (hired_ > wanted) dismiss_all();
    if (hired_ < wanted) system::prepare_for_workers();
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
    const auto has_work = [&] { return unclaimed_ != 0; };
    for (;;) {
      if (const std::optional<int> k = claim(false)) {
        if (!task_) return;
        float_mode_.apply();
        perform(*k);
      } else if (!spin_until(has_work)) {
        idle_workers_.sleep_until(has_work);
      }
    }
  }

  alignas(64) std::atomic<uint32_t> unclaimed_ = 0;  // first << 16 | end, or 0
  void (*task_)(const void*, int) = nullptr;
  const void* context_ = nullptr;
  // Rounding and flush-to-zero are a thread's own, and no result may depend on who ran a task.
  FloatMode float_mode_;
  alignas(64) std::atomic<int> unfinished_ = 0;
  std::atomic<bool> busy_ = false, is_closed_ = false;
  std::atomic_flag failed_;
  std::exception_ptr error_;
  std::vector<std::thread> workers_;
  alignas(64) std::atomic<int> hired_ = 0;
  Sleepers idle_workers_, waiting_caller_;
};

/// A forked child has none of its parent's workers, and starts anew.
Pool& pool() {
  static Pool& instance = []() -> Pool& {
    static NeverDestroyed<Pool> storage;
    system::at_fork(nullptr, nullptr, [] { new (&storage.value) Pool; });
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
  static const int available = detail::system::usable_cpus();
  return available;
}

}  // namespace reel
