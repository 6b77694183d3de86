// The workloads that peers/README.md and peers/jobs/README.md define.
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

/// The peers reel-eager, reel-compiled, reel-checked and reel-bf16.
enum class Mode : uint8_t { eager, fixed, checked, bf16 };

/// Where and how a workload runs.
struct Setting {
  reel::Device device;
  Mode mode;
};

struct Workload {
  std::string name;
  int units;  // in a round
  Case (*build)(Setting setting);
};

std::vector<Workload> workloads();
std::vector<Workload> solver_workloads();
std::vector<Workload> science_workloads();

Case pinn_jacobian(Setting setting);
Case dp_sgd(Setting setting);
Case rollout(Setting setting);
Case trust_region(Setting setting);
Case resnet18(Setting setting);
Case decode(Setting setting);

}  // namespace bench
