// The one stream of the stand-in device: work runs at once, unless a graph is being captured.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <string_view>
#include <vector>

using Work = std::vector<std::function<void()>>;
inline Work* capture = nullptr;

/// `work` holds its arguments by value, as a node of a graph does.
inline void enqueue(const auto& work) {
  if (!capture) return work();
  capture->emplace_back(work);
}

/// With REEL_HOST_GRID=backwards the indices run in reverse, which shows any dependence on order.
inline bool runs_backwards() {
  static const char* const order = std::getenv("REEL_HOST_GRID");
  return order && order == std::string_view("backwards");
}

void in_grid_order(int64_t count, const auto& body) {
  const bool backwards = runs_backwards();
  for (int64_t i = 0; i < count; ++i) body(backwards ? count - 1 - i : i);
}
