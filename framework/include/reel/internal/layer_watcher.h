// Follows which layer of a network a thread is in: a module, or a node of an ONNX graph.
#pragma once

#include <reel/detail/thread_state.h>
#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <string>

REEL_INTERNAL_BEGIN

namespace reel::detail {

struct LayerCall {
  std::string type;
  Tensors outputs;
  int64_t parameter_count = 0;
};

/// Watches its thread from construction to destruction. Only the innermost one is told.
class LayerWatcher {
 public:
  LayerWatcher() = default;
  virtual ~LayerWatcher() = default;

  virtual void on_enter() {}
  /// Comes before the layer is left, unless that has thrown.
  virtual void on_result(const LayerCall& /*call*/) {}

  std::vector<std::string> open_layers;  // by name, the innermost last

 private:
  Scoped<LayerWatcher*> watching_{modes.layer_watcher, this};
};

/// The thread is in that layer until the end of the scope. One with no name of its own is not seen.
class LayerScope {
 public:
  explicit LayerScope(const std::string& name) : watcher_(modes.layer_watcher) {
    if (!watcher_) return;
    std::vector<std::string>& open = watcher_->open_layers;
    if (name.empty() || (!open.empty() && open.back() == name)) {
      watcher_ = nullptr;
      return;
    }
    open.push_back(name);
    watcher_->on_enter();
  }
  LayerScope(const LayerScope&) = delete;
  LayerScope& operator=(const LayerScope&) = delete;
  ~LayerScope() {
    if (watcher_) watcher_->open_layers.pop_back();
  }

  [[nodiscard]] bool is_watched() const { return watcher_ != nullptr; }
  /// For one that is watched.
  void report(const LayerCall& call) const { watcher_->on_result(call); }

 private:
  LayerWatcher* watcher_;
};

/// Puts a place before the message of an error that is on its way up, which keeps its type.
inline void prefix_error(Error& error, const std::string& place) {
  error = Error(place + ": " + error.what());
}

}  // namespace reel::detail

REEL_INTERNAL_END
