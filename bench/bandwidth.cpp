// reel-bandwidth [cuda]: how fast reductions read 1 GiB of f32, beside a plain copy of it.
#include <reel/reel.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string_view>

using namespace reel;

namespace {

/// The median of 9 rounds of 5 calls, in GB/s.
double rate(double bytes, Device device, const Closure& work) {
  std::vector<double> seconds;
  for (int round = 0; round < 9; ++round) {
    synchronize(device);
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < 5; ++call) work();
    synchronize(device);
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / 5);
  }
  std::ranges::sort(seconds);
  return bytes / seconds[4] / 1e9;
}

}  // namespace

int main(int argc, char** argv) try {
  const Device device = argc > 1 && argv[1] == std::string_view("cuda") ? gpu() : cpu;
  const Tensor x = rand({256, 256, 64, 64}, f32, device);
  const auto bytes = static_cast<double>(4 * x.numel());
  const double copy = rate(2 * bytes, device, [&] { return cat({x}); });
  std::printf("%-22s %7.0f GB/s, read and written\n", "copy", copy);
  const std::pair<const char*, Closure> reductions[] = {
      {"sum of all", [&] { return sum(x); }},
      {"sum except axis 1", [&] { return sum(x, except(1)); }},
      {"sum over axis 0", [&] { return sum(x, 0); }},
      {"sum over axes 0 to 2", [&] { return sum(x, except(3)); }},
      {"sum over the last two", [&] { return sum(x, {2, 3}); }},
      {"sum over the last", [&] { return sum(x, 3); }},
      {"amax of all", [&] { return amax(x); }},
      {"norm of all", [&] { return vector_norm(x); }}};
  for (const auto& [name, work] : reductions) {
    const double read = rate(bytes, device, work);
    std::printf("%-22s %7.0f GB/s, %3.0f%% of the copy\n", name, read, 100 * read / copy);
  }
} catch (const Error& error) {
  std::fprintf(stderr, "reel-bandwidth: %s\n", error.what());
  return 1;
}
