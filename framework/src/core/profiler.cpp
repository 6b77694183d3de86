#include <algorithm>
#include <iomanip>
#include <ostream>
#include <sstream>

#include "core/gpu.h"
#include "core/timings.h"

namespace reel {

using namespace detail;

void Timed::start(const char* name) {
  auto& rows = modes.timings->rows;
  auto found = rows.find(name);
  if (found == rows.end()) found = rows.emplace(name, Profiler::Row{name}).first;
  row_ = &found->second;
  start_ = std::chrono::steady_clock::now();
}

void Timed::stop() const noexcept {
  if (device_ >= 0) loaded_gpu_module().drain(device_);
  ++row_->count;
  row_->seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

Profiler::Profiler()
    : timings_(std::make_unique<Timings>()), outer_(std::exchange(modes.timings, timings_.get())) {}

Profiler::~Profiler() { modes.timings = outer_; }

std::vector<Profiler::Row> Profiler::rows() const {
  std::vector<Row> all;
  all.reserve(timings_->rows.size());
  for (const auto& [name, row] : timings_->rows) all.push_back(row);
  std::ranges::sort(all, {}, [](const Row& row) { return std::pair(-row.seconds, row.name); });
  return all;
}

std::ostream& operator<<(std::ostream& out, const Profiler& profiler) {
  const std::vector<Profiler::Row> rows = profiler.rows();
  double total = 0;
  for (const Profiler::Row& row : rows) total += row.seconds;
  std::ostringstream text;
  text << " share         ms      count    us each  op" << std::fixed;
  for (const auto& [name, count, seconds] : rows) {
    text << '\n' << std::setprecision(1) << std::setw(5) << 100 * seconds / total << '%';
    text << std::setprecision(3) << std::setw(11) << 1e3 * seconds << std::setw(11) << count;
    text << std::setw(11) << 1e6 * seconds / static_cast<double>(count) << "  " << name;
  }
  return out << text.str();
}

}  // namespace reel
