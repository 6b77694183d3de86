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

/// The peers reel-eager, reel-compiled, reel-checked, reel-bf16, reel-realtime and reel-source.
enum class Mode : uint8_t { eager, fixed, checked, bf16, realtime, source };

/// Where and how a workload runs.
struct Setting {
  reel::Device device;
  Mode mode;
};

struct Workload {
  std::string name;
  int units;  // in a round
  Case (*build)(Setting setting);
  bool stands_alone = false;  // so that reel-realtime and reel-source have it too
};

std::vector<Workload> workloads();
std::vector<Workload> solver_workloads();
std::vector<Workload> science_workloads();

/// For the two peers that make no tensors. A unit calls `f` on those f32 inputs, and adds up the
/// elements of its one result.
Case standing_alone(Setting setting, const std::function<reel::Tensor(const reel::Tensors&)>& f,
                    const reel::Tensors& inputs, size_t result_size);

Case pinn_jacobian(Setting setting);
Case dp_sgd(Setting setting);
Case rollout(Setting setting);
Case trust_region(Setting setting);
Case resnet18(Setting setting);
Case decode(Setting setting);

}  // namespace bench
