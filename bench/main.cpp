// reel-bench: times the workloads as the peers do, and prints one JSON line for each.
#include <malloc.h>
#include <sched.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <climits>
#include <iostream>
#include <nlohmann/json.hpp>

#include "checks.h"
#include "workloads.h"

namespace {

constexpr double bf16_rtol = 1e-2;

struct Settings {
  std::string peer = "reel-eager", device = "cpu", variant = "default";
  std::vector<std::string> workloads;
  int threads = 1;
  double seconds = 2;
  bool stock_malloc = false, profile = false;
};

std::map<std::string, bench::Mode> modes() {
  using enum bench::Mode;
  return {{"reel-eager", eager}, {"reel-compiled", fixed},    {"reel-checked", checked},
          {"reel-bf16", bf16},   {"reel-realtime", realtime}, {"reel-source", source}};
}

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void pin_to_last_cpus(int count) {
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  if (CPU_COUNT(&cpus) < count) throw std::runtime_error("there are fewer CPUs than --threads");
  for (int cpu = 0; CPU_COUNT(&cpus) > count; ++cpu) CPU_CLR(cpu, &cpus);
  sched_setaffinity(0, sizeof cpus, &cpus);
}

/// Whether its check agrees.
bool measure(const bench::Workload& workload, const Settings& settings) {
  const reel::Device device = settings.device == "cuda" ? reel::gpu() : reel::cpu;
  const bench::Mode mode = modes().at(settings.peer);
  const bench::Case work = workload.build({device, mode});
  const double built = now();
  double last = work.unit();
  const double first_call = now() - built;
  const auto round = [&] {
    work.reset();
    synchronize(device);
    const double start = now();
    for (int k = 0; k < workload.units; ++k) last = work.unit();
    synchronize(device);
    return (now() - start) * 1e6 / workload.units;
  };
  for (const double end = now() + 0.3; now() < end;) round();
  std::vector<double> samples;
  for (const double end = now() + settings.seconds; samples.size() < 7 || now() < end;)
    samples.push_back(round());
  std::ranges::sort(samples);
  const double median = (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;

  if (settings.profile) {
    work.reset();
    const reel::Profiler profiler;
    for (int k = 0; k < workload.units; ++k) last = work.unit();
    std::cerr << profiler << '\n';
  }

  const double check = work.check(last);
  nlohmann::json all;
  for (const auto& file : nlohmann::json::parse(bench::checks)) all.update(file);
  const auto& agreed = all.at(workload.name);
  const double value = agreed.at("value"),
               rtol = mode == bench::Mode::bf16 ? bf16_rtol : agreed.at("rtol").get<double>();
  const bool agrees = std::abs(check - value) <= rtol * std::abs(value) + agreed.value("atol", 0.0);
  std::cerr << workload.name << " " << settings.variant << ": " << median << " us, first call "
            << 1e3 * first_call << " ms, check " << check << (agrees ? "\n" : " DISAGREES\n");
  std::cout << nlohmann::ordered_json{{"workload", workload.name},
                                      {"peer", settings.peer},
                                      {"threads", settings.threads},
                                      {"device", settings.device},
                                      {"median_us", median},
                                      {"min_us", samples[0]},
                                      {"check", check}}
            << '\n'
            << std::flush;
  return agrees;
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> names;
  for (const bench::Workload& workload : bench::workloads()) names.push_back(workload.name);
  Settings settings;
  CLI::App app("Times reel on the benchmark workloads.");
  app.option_defaults()->always_capture_default();
  app.add_option("--peer", settings.peer)->check(CLI::IsMember(modes()));
  app.add_option("--workload", settings.workloads, "Default: all")->check(CLI::IsMember(names));
  app.add_option("--threads", settings.threads, "Pins the process to its last N CPUs")
      ->check(CLI::PositiveNumber);
  app.add_option("--device", settings.device)->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_option("--seconds", settings.seconds, "Timing budget of each workload")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--variant", settings.variant)->check(CLI::IsMember({"default"}));
  app.add_flag("--stock-malloc", settings.stock_malloc, "Leaves malloc untuned");
  app.add_flag("--profile", settings.profile, "Also prints where the time of a round goes");
  CLI11_PARSE(app, argc, argv);

  if (!settings.stock_malloc) {
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, INT_MAX);
  }
  pin_to_last_cpus(settings.threads);
  reel::set_num_threads(settings.threads);
  bool all_agree = true;
  for (const bench::Workload& workload : bench::workloads()) {
    if (!settings.workloads.empty() && std::ranges::count(settings.workloads, workload.name) == 0)
      continue;
    if (modes().at(settings.peer) >= bench::Mode::realtime && !workload.stands_alone) continue;
    all_agree = measure(workload, settings) && all_agree;
  }
  return all_agree ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "reel-bench: " << error.what() << '\n';
  return 1;
}
