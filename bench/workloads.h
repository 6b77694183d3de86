// The ten workloads that peers/README.md defines.
#pragma once

#include <reel/reel.h>

#include <functional>
#include <string>
#include <vector>

namespace bench {

struct Case {
  std::function<double()> unit;  // timed; reads its result on the host
  std::function<void()> reset = [] {};
  std::function<double(double)> check = [](double last) { return last; };
};

struct Workload {
  std::string name;
  int units;  // in a round
  Case (*build)(reel::Device device);
};

std::vector<Workload> workloads();

}  // namespace bench
