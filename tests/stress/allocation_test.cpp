// Makes each allocation fail in turn. The linker's --wrap puts these functions between the library
// and its shared cache, and with no room in the thread's cache every block passes through them.
#include <reel/internal/blocks.h>
#include <sys/resource.h>

#include <reel/detail/fail.h>
#include <csignal>

#include "support/helpers.h"

namespace {
int64_t allowed = -1;  // allocations until the one that fails; negative for no failure
int64_t blocks_in_use = 0;
}  // namespace

void* real_take(int size_class) asm("__real__ZN4reel6detail17take_shared_blockEi");
void real_return(void* block,
                 int size_class) asm("__real__ZN4reel6detail19return_shared_blockEPvi");
void* failing_take(int size_class) asm("__wrap__ZN4reel6detail17take_shared_blockEi");
void counting_return(void* block,
                     int size_class) asm("__wrap__ZN4reel6detail19return_shared_blockEPvi");

void* failing_take(int size_class) {
  if (allowed-- == 0) throw reel::OutOfMemory("allocate: out of memory, as the test wants");
  ++blocks_in_use;
  return real_take(size_class);
}

void counting_return(void* block, int size_class) {
  --blocks_in_use;
  real_return(block, size_class);
}

namespace reel::test {
namespace {

struct Signed : optim::GradientOptimizer {
  explicit Signed(std::vector<Variable> p) : GradientOptimizer(std::move(p), 0.01) {
    add_slot("mean");
  }
  void update(const Update& u) override {
    u.slots[0] += 0.1 * (u.gradient - u.slots[0]);
    u.parameter -= u.lr * sign(u.slots[0]);
  }
};

template <class Optimizer>
struct Training {
  nn::Sequential net{nn::Conv2d(2, 3, 2), nn::ReLU(),        nn::Flatten(),
                     nn::Linear(27, 40),  nn::LayerNorm(40), nn::Linear(40, 3)};
  Optimizer optimizer{net.parameters()};
  Tensor x = randn({6, 2, 4, 4}), y = randint(0, 3, {6});
  Closure loss = [this] { return nn::cross_entropy(net(x), y); };
  Closure step = [this] { return optimizer.step(loss); };
  Closure compiled = compile(step);
  StateDict snapshot;

  /// A copy, since a snapshot would keep updates from going in place.
  [[nodiscard]] StateDict state() const {
    StateDict all = with_prefix("net.", net.state_dict());
    all.merge(with_prefix("optimizer.", optimizer.state_dict()));
    for (auto& [name, value] : all) value = stack({value.detach()})[0];
    return all;
  }
};

/// `prepare` makes a run, and `action` works on it.
template <class Optimizer>
void fail_each_allocation(const std::function<void(Training<Optimizer>&)>& prepare,
                          const std::function<void(Training<Optimizer>&)>& action) {
  const auto attempt = [&](int64_t failing, bool& has_failed) {
    manual_seed(0);
    Training<Optimizer> run;
    prepare(run);
    const StateDict before = run.state();
    allowed = failing;
    has_failed = false;
    try {
      action(run);
    } catch (const Error& error) {
      has_failed = true;
      EXPECT_TRUE(holds(error.what(), "out of memory"));
      EXPECT_SAME(run.state(), before) << "after allocation " << failing;
      action(run);
    }
    EXPECT_EQ(has_failed, failing >= 0 && allowed < 0) << "allocation " << failing;
    allowed = -1;
    return run.state();
  };
  bool has_failed = true;
  const StateDict wanted = attempt(-1, has_failed);
  const int64_t blocks = blocks_in_use;
  int64_t failing = 0;
  for (has_failed = true; has_failed && !testing::Test::HasFailure(); ++failing) {
    EXPECT_SAME(attempt(failing, has_failed), wanted) << "on a second try after " << failing;
    EXPECT_EQ(blocks_in_use, blocks) << "after allocation " << failing;
  }
  EXPECT_GT(failing, 1);
}

const auto nothing = [](auto& /*run*/) {};
const auto step = [](auto& run) { run.step(); };
const auto compiled_step = [](auto& run) { run.compiled(); };

TEST(FailingAllocations, InAStep) {
  fail_each_allocation<optim::Adam>(step, step);
  fail_each_allocation<Signed>(step, step);
}

TEST(FailingAllocations, InAStepThatMustCopyAndConvert) {
  const auto prepare = [](Training<optim::RMSprop>& run) {
    run.optimizer.set_group({run.net.parameters().back()}, {.lr_scale = 2});
    run.snapshot = run.net.state_dict();
    run.loss().backward();
  };
  fail_each_allocation<optim::RMSprop>(prepare, step);
  fail_each_allocation<optim::RMSprop>(prepare, [](auto& run) { run.optimizer.step(); });
}

TEST(FailingAllocations, InACompiledStep) {
  fail_each_allocation<optim::Adam>(nothing, compiled_step);
  fail_each_allocation<optim::Adam>(compiled_step, compiled_step);
  fail_each_allocation<Signed>(compiled_step, compiled_step);
}

TEST(FailingAllocations, InALineSearch) {
  fail_each_allocation<optim::Descent>(step, step);
  fail_each_allocation<optim::SLS>(step, step);
  fail_each_allocation<optim::SLS>(nothing, [](auto& run) {
    optim::minimize(run.loss, run.net.parameters(), {.max_iterations = 2});
  });
}

TEST(FailingAllocations, InALoad) {
  const Scratch folder;
  for (const char* name : {"state.safetensors", "state.npz"}) {
    const auto prepare = [&](Training<optim::Adam>& run) {
      if (!std::filesystem::exists(folder / name)) save(folder / name, run.state());
      run.step();
    };
    fail_each_allocation<optim::Adam>(prepare, [&](auto& run) {
      run.net.load_state_dict(without_prefix("net.", load(folder / name)));
    });
    fail_each_allocation<optim::Adam>(prepare, [&](auto& run) {
      run.optimizer.load_state_dict(without_prefix("optimizer.", load(folder / name)));
    });
  }
}

// A cap on the size of files fails a write part of the way through, as a full disk does.
TEST(FullDisk, KeepsTheOldFile) {
  const Scratch folder;
  const StateDict old{{"x", ones({4})}}, large{{"x", ones({100'000})}};
  for (const char* name : {"a.safetensors", "a.npz"}) save(folder / name, old);
  save_npy(folder / "a.npy", old.at("x"));
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit capped{50'000, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &capped);
  const auto results = {throws([&] { save(folder / "a.safetensors", large); }, "cannot write"),
                        throws([&] { save(folder / "a.npz", large); }, "cannot write"),
                        throws([&] { save_npy(folder / "a.npy", large.at("x")); }, "cannot write")};
  setrlimit(RLIMIT_FSIZE, &usual);
  for (const auto& result : results) EXPECT_TRUE(result);
  for (const char* name : {"a.safetensors", "a.npz"}) EXPECT_SAME(load(folder / name), old);
  EXPECT_SAME(load_npy(folder / "a.npy"), old.at("x"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / ""), {}), 3);
}

}  // namespace
}  // namespace reel::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  reel::set_num_threads(1);
  (void)reel::scalar(0);  // opens the thread's cache
  reel::release_cached_memory();
  reel::detail::thread_cache.room = 0;
  return RUN_ALL_TESTS();
}
