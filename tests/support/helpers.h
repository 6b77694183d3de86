// What all tests share.
#pragma once

#include <gtest/gtest.h>
#include <reel/reel.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

namespace reel::test {

/// Where the tests that can run anywhere do: the GPU if REEL_TEST_DEVICE is set, which must exist.
inline Device device() { return std::getenv("REEL_TEST_DEVICE") ? gpu() : cpu; }

/// The same tensor on that device.
inline Tensor here(const Tensor& x) { return x.to(device()); }

/// Normal draws on that device.
inline Tensor draw(const Shape& shape, DType dtype = f64) { return randn(shape, dtype, device()); }

/// The gradient of the sum of f(x).
inline Tensor gradient_at(const Function& f, const Tensor& x) {
  return value_and_grad([&](const Tensor& at) { return sum(f(at)); }, x).derivative;
}

std::string printed(const auto& value) {
  std::ostringstream text;
  text << value;
  return text.str();
}

inline testing::AssertionResult holds(const std::string& text, const std::string& words) {
  if (text.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "\"" << words << "\" is not in: " << text;
}

inline testing::AssertionResult throws(const std::function<void()>& action,
                                       const std::string& words) {
  try {
    action();
    synchronize(device());
  } catch (const Error& error) {
    return holds(error.what(), words);
  }
  return testing::AssertionFailure() << "no reel::Error was thrown";
}

/// Equal shapes, and elements within `tolerance` of the largest expected one.
inline testing::AssertionResult close(const Tensor& got, const Tensor& want,
                                      double tolerance = 1e-12) {
  const Tensor a = got.detach().to(cpu), b = want.detach().to(cpu);
  if (a.shape() == b.shape() &&
      (b.empty() || allclose(a, b, 0, tolerance * amax(where(isfinite(b), abs(b), 0)).item()))) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << a.shape() << " " << a << "\nis not close to " << b.shape() << " " << b;
}

inline testing::AssertionResult same(const Tensor& got, const Tensor& want) {
  if (got.dtype() != want.dtype())
    return testing::AssertionFailure() << got.dtype() << " is not " << want.dtype();
  if (equal(got.to(cpu), want.to(cpu))) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << got.shape() << " " << got << "\nis not " << want.shape() << " " << want;
}

inline testing::AssertionResult same(const StateDict& got, const StateDict& want) {
  if (got.size() != want.size())
    return testing::AssertionFailure() << got.size() << " entries, not " << want.size();
  for (const auto& [name, value] : want) {
    if (!got.contains(name)) return testing::AssertionFailure() << name << " is missing";
    if (auto result = same(got.at(name), value); !result) return result << " in " << name;
  }
  return testing::AssertionSuccess();
}

inline testing::AssertionResult passes(const GradcheckReport& report) {
  return report ? testing::AssertionSuccess() : testing::AssertionFailure() << report;
}

/// The same value, with gaps between its elements and its last axis reversed in memory.
inline Tensor strided(const Tensor& x) {
  return flip(select(stack({x, flip(x, -1)}, -1), -1, 1), -1);
}

/// A folder for the length of a test.
class Scratch {
 public:
  Scratch() { std::filesystem::create_directories(path_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] std::filesystem::path operator/(const std::string& name) const {
    return path_ / name;
  }
  [[nodiscard]] std::filesystem::path write(const std::string& name,
                                            const std::string& bytes) const {
    std::ofstream(path_ / name, std::ios::binary) << bytes;
    return path_ / name;
  }
  [[nodiscard]] std::string read(const std::string& name) const {
    return printed(std::ifstream(path_ / name, std::ios::binary).rdbuf());
  }

 private:
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("reel-test-" + std::to_string(getpid()));
};

/// For tests that run twice: with a function that is checked on each call, and with a fixed one.
class CheckedAndFixed : public testing::TestWithParam<bool> {
 public:
  static bool is_fixed() { return GetParam(); }
  static CompileOptions lenient() { return {.fixed = is_fixed()}; }
  static CompileOptions strict() { return {.strict = true, .fixed = is_fixed()}; }
};
#define REEL_CHECKED_AND_FIXED(suite)                \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Bool(), \
                           [](const auto& each) { return each.param ? "fixed" : "checked"; })

}  // namespace reel::test

#define EXPECT_ERROR(words, ...) \
  EXPECT_TRUE(reel::test::throws([&] { (void)(__VA_ARGS__); }, words))
#define EXPECT_CLOSE(...) EXPECT_TRUE(reel::test::close(__VA_ARGS__))
#define EXPECT_SAME(...) EXPECT_TRUE(reel::test::same(__VA_ARGS__))

// Starts a test of text that is not ASCII.
#if defined(REEL_HAS_UNICODE) && defined(REEL_HAS_ENCODINGS)
#define REEL_NEEDS_UNICODE()
#else
#define REEL_NEEDS_UNICODE() GTEST_SKIP() << "this build has no Unicode"
#endif
