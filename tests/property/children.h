// Cases run in child processes, so that a crash or a hang is one failure among many.
#pragma once

#include <sys/mman.h>

#include <functional>
#include <new>
#include <string>

namespace reel::property {

/// Runs `action` in a child. The result is empty if that ended well, and else says how it ended.
std::string in_child(const std::function<void()>& action);

/// Gives the child 30 seconds of processor time from now on.
void start_timers();

/// An object that this process shares with its children, and that lives as long as they do.
template <class T>
T& make_shared_with_children() {
  void* memory =
      mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return *new (memory) T();
}

}  // namespace reel::property
