// Runs on every rank of an mpirun, and compares with what one process computes alone.
#include <mpi.h>
#include <reel/mpi.h>

#include <thread>

#include "support/helpers.h"

namespace reel::test {
namespace {

/// Rank 0 has most rows, and of three ranks the last has none.
struct Problem {
  Tensor x = mpi::broadcast(randn({23, 3}, f64)).to(device());
  Tensor y = sin(sum(x, 1, {.keepdim = true}));
  Slice own = mpi::rank() == 0 ? slice(0, 16) : mpi::rank() == 1 ? slice(16) : slice(0, 0);
  nn::Sequential net{nn::Linear(3, 5), nn::Tanh(), nn::Linear(5, 1)};

  Problem() {
    net.to(f64);
    net.to(device());
    mpi::broadcast_state(net);
  }
  [[nodiscard]] Closure alone() const {
    return [this] { return nn::mse_loss(net(x), y); };
  }
  [[nodiscard]] Closure together() const {
    const auto loss =
        compile([this] { return nn::mse_loss(net(x[own]), y[own]); }, {.strict = true});
    return mpi::data_parallel(loss, net.parameters(), x[own].size(0));
  }
};

void expect_same_bits(const Tensor& x) { EXPECT_TRUE(equal(x.to(cpu), mpi::broadcast(x))); }

template <class Optimizer>
void expect_as_alone(const auto&... options) {
  const Problem problem;
  const std::vector<Variable> parameters = problem.net.parameters();
  const Tensor start = pack(parameters);
  Tensors ends;
  for (const Closure& loss : {problem.alone(), problem.together()}) {
    unpack(start, parameters);
    Optimizer optimizer(parameters, options...);
    for (int step = 0; step < 6; ++step) optimizer.step(loss);
    ends.push_back(pack(parameters));
  }
  EXPECT_FALSE(close(ends[0], start, 1e-3));
  EXPECT_TRUE(close(ends[1], ends[0], 1e-10));
  expect_same_bits(ends[1]);
}

TEST(Ranks, OnOneMachineEachHasItsOwnLocalRank) { EXPECT_EQ(mpi::local_rank(), mpi::rank()); }

TEST(Ranks, AdamMatchesOneProcess) { expect_as_alone<optim::Adam>(optim::AdamOptions{.lr = 0.1}); }
TEST(Ranks, LbfgsMatchesOneProcess) { expect_as_alone<optim::Descent>(); }
TEST(Ranks, SlsMatchesOneProcess) { expect_as_alone<optim::SLS>(); }

TEST(Ranks, DerivativesOfAnyOrderMatch) {
  const Problem problem;
  const std::vector<Variable> parameters = problem.net.parameters();
  const Function alone = as_function(problem.alone(), parameters);
  const Function together = as_function(problem.together(), parameters);
  const Tensor at = pack(parameters), v = cos(at);
  EXPECT_TRUE(close(hvp(together, at, v), hvp(alone, at, v), 1e-12));
  const auto third = [&](const Function& f) {
    return jvp([&](const Tensor& p) { return hvp(f, p, v); }, at, v).derivative;
  };
  EXPECT_TRUE(close(third(together), third(alone), 1e-11));
  problem.together()().backward();
  EXPECT_TRUE(close(parameters[0].grad(), grad(problem.alone()(), parameters[0]), 1e-12));
  const NoGrad no_grad;
  EXPECT_TRUE(close(problem.together()(), problem.alone()(), 1e-12));
}

TEST(Ranks, AVariableThatOneRankUsesMovesOnAllAndAnUnusedOneOnNone) {
  const Variable used(scalar(1.0F)), unused(scalar(1.0)), frozen(scalar(1.0), false);
  const std::vector all{used, unused, frozen};
  const auto loss = [&] { return mpi::rank() == 1 ? used * frozen : scalar(2.0); };
  optim::SGD(all, {.lr = 0.5, .weight_decay = 1}).step(mpi::data_parallel(loss, all, 1));
  EXPECT_NEAR(used.item(), 0.5 - 0.5 / mpi::size(), 1e-7);
  EXPECT_EQ(unused.item() + frozen.item(), 2);
}

TEST(Ranks, DrawsDifferInsideAndGeneratorsStayTogether) {
  manual_seed(1);
  const Variable w(scalar(1.0));
  Tensors draws;
  const auto loss = [&] { return w * draws.emplace_back(rand({10 * mpi::rank() + 1}, f64))[0]; };
  for (int call = 0; call < 2; ++call) expect_same_bits(mpi::data_parallel(loss, {w}, 1)());
  EXPECT_FALSE(equal(draws[0], draws[1]));
  EXPECT_EQ(equal(draws[0][0], mpi::broadcast(draws[0][0])), mpi::rank() == 0);
  expect_same_bits(rand({3}));
}

TEST(Ranks, ALineSearchBacksOffWhenOneRankFails) {
  const Variable w(scalar(0.0));
  const auto loss = [&] {
    if (mpi::rank() == 1 && w > 0.5) throw NumericalError("too far");
    return square(w - 0.25);
  };
  EXPECT_EQ(optim::minimize(mpi::data_parallel(loss, {w}, 1), {w}).status,
            optim::Status::converged);
  EXPECT_NEAR(w.item(), 0.25, 1e-7);
}

TEST(Ranks, AllRefuseWeightsThatDiffer) {
  const Variable same(ones({3})), own(full({50}, 1 + 0.01 * mpi::rank()));
  const Closure loss = mpi::data_parallel([&] { return sum(same) * sum(own); }, {same, own}, 1);
  EXPECT_ERROR("different values of variable 1; call mpi::broadcast_state", loss());
  own.assign(mpi::broadcast(own));
  EXPECT_EQ(loss().item(), 150);
}

TEST(Ranks, AllLearnOfAnErrorAndCanGoOn) {
  const Variable w(scalar(1.0));
  const auto bad_forward = [&] { return mpi::rank() == 1 ? w[3] : w.value(); };
  EXPECT_THROW(mpi::data_parallel(bad_forward, {w}, 1)(), Error);
  const auto bad_backward = [&] {
    const auto forward = [](const Tensors& xs) { return Forward{xs, {}}; };
    return mpi::rank() == 1 ? custom_op("mine", {w}, forward)[0] : w.value();
  };
  EXPECT_ERROR("mine: a gradient is needed", grad(mpi::data_parallel(bad_backward, {w}, 1)(), w));
  EXPECT_ERROR("all ranks are empty", mpi::data_parallel(bad_forward, {w}, 0)());
  EXPECT_ERROR("differ from rank to rank", mpi::all_sum(zeros({1 + mpi::rank()})));
  EXPECT_ERROR("another call", mpi::rank() == 0 ? mpi::all_sum(w) : mpi::broadcast(w));
  EXPECT_ERROR("undefined", mpi::broadcast(Tensor()));
  EXPECT_EQ(mpi::all_sum(scalar(true)).item(), mpi::size());
}

TEST(Ranks, ShardedBatchesHoldEachRowOnce) {
  manual_seed(mpi::rank());
  const Tensor rows = arange(13);
  Tensor counts = zeros({13}, i64);
  std::vector<int64_t> sizes;
  for (const data::Batch& own : mpi::batches(rows, -rows, {.size = 6, .shuffle = true})) {
    EXPECT_TRUE(equal(own.x, -own.y));
    counts += sum(one_hot(own.x, 13), 0);
    sizes.push_back(own.x.size(0));
  }
  EXPECT_TRUE(equal(mpi::all_sum(counts), ones({13}, i64)));
  EXPECT_EQ(sizes, (std::vector<int64_t>{6 / mpi::size(), 6 / mpi::size(), mpi::rank() == 0}));
}

TEST(Ranks, BroadcastsLeaveTheirArgumentsAlone) {
  const Tensor own = full({2}, mpi::rank() + 1, u8);
  const Variable w(own);
  mpi::broadcast_state({w});
  EXPECT_TRUE(equal(w, ones({2}, u8)));
  EXPECT_EQ(own[0].item(), mpi::rank() + 1);
  const StateDict state{{"", scalar(true)}, {"none", zeros({0, 2})}};
  const StateDict got = mpi::broadcast(mpi::rank() == 0 ? state : StateDict());
  for (const auto& [name, value] : state) EXPECT_TRUE(equal(got.at(name), value));
}

// test_ranks.py runs these one by one, as each must end the job.
TEST(DISABLED_Fatal, OneRankThrows) {
  if (mpi::rank() == 1) (void)matmul(zeros({2, 3}), zeros({2, 3}));
  EXPECT_TRUE(mpi::all_sum(scalar(1)));
}

TEST(DISABLED_Fatal, OneRankEndsEarly) {
  if (mpi::rank() != 1) (void)mpi::all_sum(scalar(1));
}

// Each of these starts MPI by itself, and so needs a process of its own.
TEST(DISABLED_OwnStart, WithNoThreadsAllowedKernelsUseOne) {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SINGLE, &provided);
  set_num_threads(3);
  EXPECT_EQ(mpi::run(num_threads), provided == MPI_THREAD_SINGLE ? 1 : 3);
  EXPECT_EQ(num_threads(), 3);
  MPI_Finalize();
}

TEST(DISABLED_OwnStart, FunneledCallsStayOnTheFirstThread) {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  set_num_threads(3);
  EXPECT_EQ(mpi::run(num_threads), 3);
  std::thread([] { EXPECT_ERROR("MPI_THREAD_SERIALIZED", mpi::run(mpi::size)); }).join();
  MPI_Finalize();
}

TEST(DISABLED_OwnStart, SerializedCallsMayComeFromAnyThread) {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  std::thread([] { EXPECT_EQ(mpi::run(mpi::size), 2); }).join();
  MPI_Finalize();
}

}  // namespace
}  // namespace reel::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (GTEST_FLAG_GET(filter).starts_with("DISABLED_OwnStart.")) return RUN_ALL_TESTS();
  return reel::mpi::run([] { return RUN_ALL_TESTS(); });
}
