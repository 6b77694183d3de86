// The peers reel-realtime and reel-source.
#include <dlfcn.h>
#include <unistd.h>

#include <fstream>
#include <numeric>

#include "setup.h"

namespace bench {
namespace {

/// Its flags are those that the peers in native/ are built with.
std::shared_ptr<void> built_header(const std::function<Tensor(const Tensors&)>& f,
                                   const Tensors& inputs) {
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("reel-bench-" + std::to_string(getpid()));
  std::filesystem::create_directories(folder);
  save_source(folder / "model.h", f, inputs);
  std::ofstream(folder / "entries.c")
      << "#include \"model.h\"\nstatic model_state state;\nvoid reset(void) { model_reset(&state); "
         "}\n"
      << "int run(const float* a, const float* b, float* y) { return model_run(&state, a, "
      << (inputs.size() > 1 ? "b, " : "") << "y); }\n";
  const std::string command = "cd '" + folder.string() +
                              "' && ${CC:-cc} -O3 -march=native -fno-math-errno $CFLAGS -shared "
                              "-fPIC entries.c -o model.so -lm";
  void* const library = std::system(command.c_str()) == 0
                            ? dlopen((folder / "model.so").c_str(), RTLD_NOW)
                            : nullptr;  // NOLINT(cert-env33-c)
  std::filesystem::remove_all(folder);
  if (!library) throw std::runtime_error("the header could not be built");
  return {library, dlclose};
}

}  // namespace

Case standing_alone(Setting setting, const std::function<Tensor(const Tensors&)>& f,
                    const Tensors& inputs, size_t result_size) {
  const std::vector<float> a = inputs[0].to_vector<float>(), b = inputs.back().to_vector<float>();
  const auto summed = [&](const auto& call) {
    return [call, y = std::vector<float>(result_size)]() mutable {
      return call(y) ? double{std::accumulate(y.begin(), y.end(), 0.0F)} : NAN;
    };
  };
  if (setting.mode == Mode::realtime) {
    const auto live = std::make_shared<Realtime>(realtime(f, inputs));
    return {summed([=, is_pair = inputs.size() > 1](std::span<float> y) {
              return is_pair ? (*live)({a, b}, {y}) : (*live)({a}, {y});
            }),
            [=] { live->reset(); }};
  }
  const std::shared_ptr<void> library = built_header(f, inputs);
  const auto run =
      reinterpret_cast<int (*)(const float*, const float*, float*)>(dlsym(library.get(), "run"));
  const auto reset = reinterpret_cast<void (*)()>(dlsym(library.get(), "reset"));
  reset();
  return {summed([=](std::span<float> y) { return run(a.data(), b.data(), y.data()) == 0; }),
          [library, reset] { reset(); }};
}

}  // namespace bench
