// The team of reel-train-mpi.
#include <reel/mpi.h>

#include "team.h"

namespace train {
namespace {

using namespace reel;

class Ranks final : public Team {
 public:
  [[nodiscard]] int size() const override { return mpi::size(); }
  [[nodiscard]] int local_rank() const override { return mpi::local_rank(); }
  [[nodiscard]] bool leads() const override { return mpi::rank() == 0; }
  [[nodiscard]] data::Batch shard(const data::Batch& all) const override { return mpi::shard(all); }
  [[nodiscard]] Closure shared(const Closure& loss, const std::vector<Variable>& parameters,
                               int64_t rows) const override {
    return mpi::data_parallel(loss, parameters, rows);
  }
  [[nodiscard]] double sum(double own) const override { return mpi::all_sum(scalar(own)).item(); }
  [[nodiscard]] std::string from_leader(const std::string& own) const override {
    return mpi::broadcast(own);
  }
  [[nodiscard]] StateDict from_leader(const StateDict& own) const override {
    return mpi::broadcast(own);
  }
};

}  // namespace

int run_on_ranks(char** /*argv*/, const std::function<int(const Team&)>& job) {
  return mpi::run([&] { return job(Ranks()); });
}

}  // namespace train
