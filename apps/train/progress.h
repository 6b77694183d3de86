// Shows how an epoch goes: a bar on a terminal, and elsewhere a plain line now and then.
#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string>

namespace train {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (is_terminal_) std::fputs("\r\033[K", stdout);
    std::fflush(stdout);
  }

  /// After a batch of `rows`, with `share` of this epoch done and `rows_left` in the whole run.
  void show(const std::string& title, double share, double loss, int64_t rows, double rows_left) {
    rows_ += static_cast<double>(rows);
    const double now = watch_.seconds();
    if (now < next_) return;
    next_ = now + (is_terminal_ ? 0.1 : 10);
    const auto filled = static_cast<size_t>(share * 20);
    const std::string bar = "[" + std::string(filled, '#') + std::string(20 - filled, '.') + "] ";
    std::printf("%s%s %s%3.0f%%  loss %.4g  %.0f rows/s  %.0f s left%s", is_terminal_ ? "\r" : "",
                title.c_str(), is_terminal_ ? bar.c_str() : "", 100 * share, loss, rows_ / now,
                rows_left * now / rows_, is_terminal_ ? "\033[K" : "\n");
    std::fflush(stdout);
  }

 private:
  bool is_terminal_ = isatty(STDOUT_FILENO) != 0;
  Stopwatch watch_;
  double rows_ = 0, next_ = is_terminal_ ? 0 : 10;
};

}  // namespace train
