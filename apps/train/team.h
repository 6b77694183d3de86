// The processes that share a run.
#pragma once

#include <reel/reel.h>

#include <functional>
#include <string>

namespace train {

/// One process alone. Under --distributed a subclass stands for all ranks.
class Team {
 public:
  virtual ~Team() = default;

  [[nodiscard]] virtual int size() const { return 1; }
  /// Its number among those on this machine.
  [[nodiscard]] virtual int local_rank() const { return 0; }
  /// Whether this process is the one that prints and writes.
  [[nodiscard]] virtual bool leads() const { return true; }
  [[nodiscard]] virtual reel::data::Batch shard(const reel::data::Batch& all) const { return all; }
  /// The mean loss over all shards, from that over this one.
  [[nodiscard]] virtual reel::Closure shared(const reel::Closure& loss,
                                             const std::vector<reel::Variable>& /*parameters*/,
                                             int64_t /*rows*/) const {
    return loss;
  }
  [[nodiscard]] virtual double sum(double own) const { return own; }
  [[nodiscard]] virtual std::string from_leader(const std::string& own) const { return own; }
  [[nodiscard]] virtual reel::StateDict from_leader(const reel::StateDict& own) const {
    return own;
  }
};

/// Runs the job as one of mpirun's ranks, and returns the exit status.
int run_on_ranks(char** argv, const std::function<int(const Team&)>& job);

}  // namespace train
