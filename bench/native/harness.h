// The generator, timing and output of bench/peers/README.md, for the native peers.
#pragma once

#include <malloc.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <functional>
#include <string>
#include <vector>

namespace peer {

using Vector = std::vector<double>;

/// U(seed, low, high).
template <class T = double>
std::vector<T> uniform(uint32_t seed, uint32_t count, double low, double high) {
  std::vector<T> values(count);
  for (uint32_t i = 0; i < count; ++i) {
    uint32_t h = i + seed * 0x9E3779B9U;
    h = (h ^ (h >> 16)) * 0x7FEB352DU;
    h = (h ^ (h >> 15)) * 0x846CA68BU;
    values[i] = static_cast<T>(low + (high - low) * (((h ^ (h >> 16)) >> 8) / 0x1p24));
  }
  return values;
}

/// Keeps the compiler from folding a value or hoisting the work that depends on it.
template <class T>
T opaque(T value) {
  asm volatile("" : "+m"(value) : : "memory");
  return value;
}

struct Workload {
  std::string name;
  int units;  ///< of a round
  double check, rtol, atol = 0;
};

/// Takes --seconds S, --workload NAME... and --peer NAME; by default it runs all that it has.
/// --cpu-time counts the process's own time, for a machine that others use too.
class Harness {
 public:
  Harness(int argc, char** argv) {
    for (int k = 1; k < argc; ++k) {
      const std::string word = argv[k];
      if (word == "--seconds" && k + 1 < argc) {
        seconds_ = std::stod(argv[++k]);
      } else if (word == "--peer" && k + 1 < argc) {
        peer_ = argv[++k];
      } else if (word == "--cpu-time") {
        clock_ = CLOCK_PROCESS_CPUTIME_ID;
      } else if (word != "--workload") {
        workloads_.push_back(word);
      }
    }
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, INT_MAX);
  }

  bool wants(const Workload& workload, const std::string& peer) const {
    return (peer_.empty() || peer == peer_) &&
           (workloads_.empty() || std::count(workloads_.begin(), workloads_.end(), workload.name));
  }

  /// `unit` returns the check value; `reset` runs before each round, untimed.
  template <class Unit>
  void measure(
      const Workload& workload, const std::string& peer, Unit&& unit,
      const std::function<void()>& reset = [] {}) {
    if (!wants(workload, peer)) return;
    double check = 0;
    const auto round = [&] {
      reset();
      const double start = now(clock_);
      for (int k = 0; k < workload.units; ++k) check = opaque<double>(unit());
      return (now(clock_) - start) * 1e6 / workload.units;
    };
    round();
    for (const double end = now() + std::min(0.3, seconds_ / 3); now() < end;) round();
    Vector samples;
    for (const double end = now() + seconds_; samples.size() < 7 || now() < end;)
      samples.push_back(round());
    std::sort(samples.begin(), samples.end());
    const double median = (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
    std::printf(R"({"workload":"%s","peer":"%s","threads":1,"device":"cpu",)"
                R"("median_us":%.4f,"min_us":%.4f,"check":%.15g})"
                "\n",
                workload.name.c_str(), peer.c_str(), median, samples[0], check);
    std::fflush(stdout);
    if (std::abs(check - workload.check) <=
        workload.atol + workload.rtol * std::abs(workload.check))
      return;
    std::fprintf(stderr, "%s %s DISAGREES\n", workload.name.c_str(), peer.c_str());
    status_ = 1;
  }

  /// Times `solve(iterations)` at the fewest iterations whose value agrees with the check, so that
  /// all solvers reach the same accuracy whatever their stopping rules.
  template <class Solve>
  void measure_solver(const Workload& workload, const std::string& peer, Solve&& solve) {
    if (!wants(workload, peer)) return;
    const double target = workload.check * (1 + workload.rtol) + workload.atol;
    int low = 0, high = 1;
    for (; high < 4096 && !(solve(high) <= target); high *= 2) low = high;
    while (high - low > 1) {
      const int middle = (low + high) / 2;
      (solve(middle) <= target ? high : low) = middle;
    }
    std::fprintf(stderr, "%s %s: %d iterations\n", workload.name.c_str(), peer.c_str(), high);
    measure(workload, peer, [&] { return solve(high); });
  }

  int status() const { return status_; }

  static double now(clockid_t clock = CLOCK_MONOTONIC) {
    timespec time;
    clock_gettime(clock, &time);
    return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  }

 private:
  double seconds_ = 2;
  clockid_t clock_ = CLOCK_MONOTONIC;
  std::string peer_;
  std::vector<std::string> workloads_;
  int status_ = 0;
};

}  // namespace peer
