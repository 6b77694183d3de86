// Many threads at once, and the ends of a thread's or a process's life.
#ifdef __linux__
#include <sys/wait.h>
#endif

#include <cfenv>
#include <set>
#include <thread>

#include "support/helpers.h"

namespace reel::test {
namespace {

constexpr int thread_count = 8;

Tensors on_threads(const std::function<Tensor(int)>& work) {
  Tensors results(thread_count);
  std::array<std::jthread, thread_count> threads;
  for (int k = 0; k < thread_count; ++k)
    threads[k] = std::jthread([&, k] { results[k] = work(k); });
  for (std::jthread& each : threads) each.join();
  return results;
}

/// Large enough for its kernels to use the thread pool.
nn::Sequential network() {
  return nn::Sequential(nn::Conv2d(1, 8, 3), nn::BatchNorm2d(8), nn::ReLU(), nn::Flatten(),
                        nn::Dropout(0.2), nn::Linear(800, 4));
}

Tensor fit(int seed, bool compiled) {
  manual_seed(seed);
  const nn::Sequential net = network();
  const Tensor x = randn({32, 1, 12, 12}), y = randint(0, 4, {32});
  const Closure eager = [&] { return nn::cross_entropy(net(x), y); };
  const Closure loss = compiled ? compile(eager, {.strict = true}) : eager;
  optim::Adam adam(net.parameters());
  for (int step = 0; step < 4; ++step) adam.step(loss);
  optim::minimize(loss, net.parameters(), {.max_iterations = 2});
  return pack(net.parameters());
}

TEST(Threads, ShareOneModelForInference) {
  nn::Sequential net = network();
  net.eval();
  const Tensor x = randn({thread_count, 16, 1, 12, 12});
  const auto compiled = compile([&](const Tensor& batch) { return net(batch); }, {.strict = true});
  const Tensors results = on_threads([&](int k) {
    const NoGrad no_grad;
    Tensor last;
    for (int round = 0; round < 10; ++round) last = stack({net(x[k]), compiled(x[k])});
    return last;
  });
  for (int k = 0; k < thread_count; ++k) {
    EXPECT_SAME(results[k][0], net(x[k]));
    EXPECT_CLOSE(results[k][1], net(x[k]), 1e-5);
  }
}

TEST(Threads, IndependentFitsRepeatToTheBit) {
  const auto work = [](int k) { return fit(k, k % 2 == 1); };
  const Tensors results = on_threads(work);
  for (int k = 0; k < thread_count; ++k) EXPECT_SAME(results[k], work(k));
  EXPECT_FALSE(equal(results[0], results[2]));
}

TEST(Threads, AddGradientsToSharedVariables) {
  constexpr int rounds = 50;
  const Variable w(ones({100}, f64));
  const auto loss = [&](const Tensor& factor) { return sum(square(w) * factor); };
  const auto compiled =
      compile([&](const Tensor& factor) { loss(factor).backward(); }, {.strict = true});
  const Tensors own = on_threads([&](int k) {
    for (int round = 0; round < rounds; ++round)
      round % 2 == 0 ? loss(scalar(k)).backward() : compiled(scalar(k));
    return grad(loss(scalar(k)), w);
  });
  for (int k = 0; k < thread_count; ++k) EXPECT_SAME(own[k], full({100}, 2 * k, f64));
  EXPECT_SAME(w.grad(), full({100}, rounds * thread_count * (thread_count - 1), f64));
}

TEST(Threads, AReaderSeesWholeValuesWhileAnotherThreadWrites) {
  const Tensor one = ones({64}) * 1.0;
  const Variable v(one * 1.0);
  optim::SGD sgd({v}, {.lr = 1});
  const Function eager = [&](const Tensor& x) {
    const Tensor y = x * v;
    return amax(y) - amin(y);
  };
  const auto read = [&](const std::stop_token& stop, const Function& spread) {
    const NoGrad no_grad;
    while (!stop.stop_requested()) ASSERT_EQ(spread(one).item(), 0);
  };
  const std::jthread first(read, eager), second(read, compile(eager, {.strict = true}));
  const auto step = compile([&] { return sgd.step([&] { return sum(v); }); }, {.strict = true});
  for (int k = 0; k < 10'000; ++k) {
    v.assign(one * k);
    v += 3;
    v.set({slice()}, v[0] + 1);
    sgd.step([&] { return sum(v); });
    step();
    ASSERT_EQ(sum(v).item(), 64 * (k + 2));
  }
}

TEST(Threads, FreeWhatOthersHaveMade) {
  const Variable w(ones({50}));
  const int64_t before = stats().live_bytes;
  Tensors taped = on_threads([&](int k) {
    Tensor y = w;
    for (int step = 0; step < 200; ++step) y = y[slice()] + k;
    return y;
  });
  Tensors gradients = on_threads([&](int k) {
    const Tensor taken = std::move(taped[(k + 1) % thread_count]);
    return grad(sum(taken), w);
  });
  EXPECT_SAME(sum(stack(gradients), 0), full({50}, thread_count));
  gradients.clear();
  EXPECT_EQ(stats().live_bytes, before);
}

#ifdef __linux__
int exit_status_of(const std::function<bool()>& work) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    std::exit(work() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

TEST(ProcessLife, AForkedChildTrainsWhileItsParentIsBusy) {
  const Tensor wanted = fit(0, true);
  std::atomic<bool> has_started = false;
  const std::jthread busy([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); has_started = true) (void)sum(ones({300'000}));
  });
  while (!has_started) std::this_thread::yield();
  const auto child = [&]() -> bool {
#if defined(REEL_SANITIZED) || defined(REEL_EMULATED)
    set_num_threads(1);  // these runtimes allow no new thread after such a fork
#endif
    _exit(equal(fit(0, true), wanted) ? 0 : 1);
  };
  for (int k = 0; k < 4; ++k) EXPECT_EQ(exit_status_of(child), 0);
}

TEST(ProcessLife, ForkedWorkersDrawTheirOwnNumbersAndASeededRunRepeats) {
  const auto draws_of_two_workers = [] {
    manual_seed(3);
    std::array<double, 3> draws{};
    for (int k = 0; k < 2; ++k) {
      int ends[2];
      EXPECT_EQ(pipe(ends), 0);
      const auto child = [&]() -> bool {
        const double number = rand({}, f64).item();
        _exit(write(ends[1], &number, sizeof number) < 0);
      };
      EXPECT_EQ(exit_status_of(child), 0);
      ::close(ends[1]);
      EXPECT_EQ(read(ends[0], &draws[k], sizeof(double)), sizeof(double));
      ::close(ends[0]);
    }
    draws[2] = rand({}, f64).item();
    return draws;
  };
  const auto draws = draws_of_two_workers();
  EXPECT_EQ(std::set(draws.begin(), draws.end()).size(), 3);
  EXPECT_EQ(draws_of_two_workers(), draws);
  manual_seed(3);
  EXPECT_EQ(rand({}, f64).item(), draws[2]);
}

TEST(ProcessLife, WorkersEndOnceTheyAreNotWanted) {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  // The system lists a thread for a moment after it has been joined.
  const auto soon_has = [&](int64_t count) {
    for (int k = 0; k < 1000 && threads() != count; ++k)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return threads() == count;
  };
  const int usual = num_threads();
  set_num_threads(1);
  set_num_threads(5);
  EXPECT_EQ(sum(ones({4'000'000})).item(), 4e6);
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  const int64_t others = threads() - 4;
  for (const int count : {3, 1, 2, 1}) {
    set_num_threads(count);
    EXPECT_EQ(sum(ones({4'000'000})).item(), 4e6);
    EXPECT_TRUE(soon_has(others + count - 1)) << count;
  }
  set_num_threads(usual);
}
#endif

TEST(Threads, TheirCountMayChangeWhileKernelsRun) {
  const int usual = num_threads();
  {
    const std::jthread busy([](const std::stop_token& stop) {
      while (!stop.stop_requested()) EXPECT_EQ(sum(ones({300'000})).item(), 3e5);
    });
    for (int k = 0; k < 100; ++k) {
      set_num_threads(1 + k % 4);
      EXPECT_EQ(sum(ones({300'000})).item(), 3e5);
    }
  }
  set_num_threads(usual);
}

#ifndef __wasm__  // WebAssembly always rounds to the nearest
TEST(Threads, WorkersRoundAsTheirCallerDoes) {
  const int usual = num_threads();
  set_num_threads(4);
  const Tensor x = ones({4'000'000}), three = full({4'000'000}, 3);
  const Tensor nearest = x / three;
  std::fesetround(FE_DOWNWARD);
  const Tensor down = x / three;
  std::fesetround(FE_TONEAREST);
  EXPECT_TRUE(all(down < nearest));
  EXPECT_SAME(x / three, nearest);
  set_num_threads(usual);
}
#endif

#if GTEST_HAS_DEATH_TEST
/// Computes after the thread's own caches and counters have gone.
struct Late {
  Variable w{ones({100'000})};
  Tensor taped = sum(square(w));
  ~Late() {
    if (sum(grad(taped, w)).item() != 200'000 || rand({3}).numel() != 3) _exit(2);
  }
};

TEST(ProcessLife, StaticAndThreadLocalTensorsOutliveTheirThread) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto program = [] {
    static const Late at_exit;
    std::jthread([] {
      static thread_local std::optional<Late> at_thread_end;
      at_thread_end.emplace();
      manual_seed(1);
    }).join();
    manual_seed(2);
    std::exit(0);
  };
#ifdef REEL_EMULATED
  GTEST_SKIP() << "an emulated program cannot start itself again";
#endif
  EXPECT_EXIT(program(), testing::ExitedWithCode(0), "");
}
#endif

}  // namespace
}  // namespace reel::test
