// Data-parallel training over MPI. Opt-in: link reel::mpi, and start the program with mpirun.
// All ranks make the same calls in the same order, on the thread that called `run`. Ranks that
// disagree get an Error, and none is left waiting.
#pragma once

#include <reel/data/batches.h>
#include <reel/detail/visibility.h>
#include <reel/functional.h>
#include <reel/state_dict.h>

#include <functional>
#include <string>
#include <vector>

REEL_API_BEGIN

namespace reel::mpi {

/// Runs `job` as one rank of MPI_COMM_WORLD, and returns its result once all ranks have theirs. An
/// exception that leaves `job` is printed with its rank, and ends every rank with status 1. Starts
/// and ends MPI, which a process can do only once, unless the caller has started it.
///
/// Below MPI_THREAD_FUNNELED, as after a plain MPI_Init, it says so and runs CPU kernels on one
/// thread. Below MPI_THREAD_SERIALIZED, it throws on any thread but the one that started MPI.
int run(const std::function<int()>& job);
/// This process's number, from 0.
[[nodiscard]] int rank();
/// Its number among the ranks on this machine, as for `gpu(local_rank() % gpu_count())`.
[[nodiscard]] int local_rank();
/// The number of ranks.
[[nodiscard]] int size();

/// From a closure that gives the mean loss over this rank's `shard_rows` rows, one that gives the
/// mean over all ranks' rows. Its value and its derivatives, of any order, in `variables` have the
/// same bits on every rank, so any optimizer takes the same step on each.
///
/// An empty shard's closure is not called. What one rank's closure throws is thrown on all. Random
/// draws inside differ from rank to rank, and batch statistics are those of the shard.
[[nodiscard]] Closure data_parallel(Closure shard_loss, std::vector<Variable> variables,
                                    int64_t shard_rows);

/// This rank's run of the rows (axis 0). The runs' lengths differ by at most one.
[[nodiscard]] Tensor shard(const Tensor& rows);
/// The same for both parts of a batch.
[[nodiscard]] data::Batch shard(const data::Batch& batch);
/// This rank's shard of each batch of `data::batches`, whose `size` counts all ranks' rows. Every
/// rank passes all the data. A random order comes from rank 0's generator.
[[nodiscard]] data::LazyRange<data::Batch> batches(const Tensor& x, const Tensor& y,
                                                   data::BatchOptions options = {});

/// The elementwise sum over all ranks, off the tape, with the same bits on each.
[[nodiscard]] Tensor all_sum(const Tensor& x);
/// Rank 0's tensor, on the CPU. Other ranks may pass an undefined one.
[[nodiscard]] Tensor broadcast(const Tensor& x);
/// Rank 0's entries, on the CPU. Other ranks may pass none.
[[nodiscard]] StateDict broadcast(const StateDict& state);
/// Rank 0's text.
[[nodiscard]] std::string broadcast(const std::string& text);
/// Gives the variables rank 0's values.
void broadcast_state(const std::vector<Variable>& variables);
/// Gives a module, an optimizer or a schedule rank 0's state.
template <class Owner>
  requires requires(Owner& owner) { owner.load_state_dict(owner.state_dict()); }
void broadcast_state(Owner& owner) {
  owner.load_state_dict(broadcast(owner.state_dict()));
}

}  // namespace reel::mpi

REEL_API_END
