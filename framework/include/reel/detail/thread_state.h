// The modes of the calling thread.
#pragma once

#include <reel/detail/visibility.h>

#include <cstdint>
#include <utility>

REEL_API_BEGIN

namespace reel::detail {

struct CellUser;
class LayerWatcher;
class Observer;
class Timings;
class Transaction;

/// Each member has one job.
struct ThreadModes {
  bool taping = true;                  // false under NoGrad
  bool widening = false;               // in gradcheck: see `widens`
  bool skips_init = false;             // under nn::NoInit
  bool writes_source = false;          // in save_source, which composes attention and grid_sample
  Observer* observer = nullptr;        // is told of each op and read
  Transaction* transaction = nullptr;  // keeps writes to cells provisional
  Timings* timings = nullptr;          // of a Profiler
  LayerWatcher* layer_watcher = nullptr;  // is told of each layer of a network
  CellUser* cell_user = nullptr;          // this thread, as the owner of cells
  uint64_t sequence = 0;                  // of the newest tape entry
};
/// The library holds the one definition. An inline one would exist again in each shared object.
extern constinit thread_local ThreadModes modes;

/// Whether an observer is told of this thread's ops. A shortcut that it would miss asks this.
inline bool is_observed() { return modes.observer != nullptr; }

/// Whether each op must go through `apply`, with no shortcut and no compiled program in its place.
inline bool is_inspected() { return modes.observer || modes.widening; }

/// Gives a variable another value until the end of the scope.
template <class T>
class [[nodiscard]] Scoped {
 public:
  Scoped(T& variable, std::type_identity_t<T> value)
      : variable_(variable), before_(std::exchange(variable, value)) {}
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;
  ~Scoped() { variable_ = before_; }

 private:
  T& variable_;
  T before_;
};

}  // namespace reel::detail

REEL_API_END
