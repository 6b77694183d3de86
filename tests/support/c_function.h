// Builds the header that save_source writes with the C compiler, and calls it.
#pragma once

#include <dlfcn.h>
#include <reel/reel.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>

namespace reel::test {

/// Plain C, and vectors of the oldest and of this processor's width. The last is built as C++.
inline constexpr std::array<const char*, 4> ways_to_build = {"-std=c99 -O1 -Dmodel_VECTOR_BYTES=0",
                                                             "-std=c99 -O2", "-O2 -march=native",
                                                             "-x c++ -std=c++11 -O0"};

class CFunction {
 public:
  /// `results` are any with the shapes and dtypes of those of `f`. The compiler is $CC, or else cc.
  template <class F>
  CFunction(const F& f, const Tensors& examples, Tensors results,
            const std::string& flags = ways_to_build[1])
      : results_(std::move(results)) {
    const Folder folder;
    save_source(folder.path / "model.h", f, examples);
    std::string arguments;
    for (size_t k = 0; k < examples.size() + results_.size(); ++k) {
      const DType dtype =
          (k < examples.size() ? examples[k] : results_[k - examples.size()]).dtype();
      arguments += detail::join(", (", c_type_of(dtype), "*)arrays[", k, "]");
    }
    std::ofstream(folder.path / "entries.c")
        << "#include \"model.h\"\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n"
        << "long state_size(void) { return sizeof(model_state); }\n"
        << "void reset(void* state) { model_reset((model_state*)state); }\n"
        << "int run(void* state, void** arrays) { (void)arrays; return "
           "model_run((model_state*)state"
        << arguments << "); }\n#ifdef __cplusplus\n}\n#endif\n";
    const char* const compiler = std::getenv("CC");
    const std::string command = detail::join(
        "cd '", folder.path.string(), "' && ", compiler ? compiler : "cc", " ", flags,
        " -Wall -Wextra -Wpedantic -Werror -shared -fPIC entries.c -o model.so -lm >log 2>&1");
    if (std::system(command.c_str()) != 0) {  // NOLINT(cert-env33-c)
      std::ostringstream log;
      log << std::ifstream(folder.path / "log").rdbuf();
      throw std::runtime_error(flags + " failed: " + log.str().substr(0, 1500));
    }
    library_ = {dlopen((folder.path / "model.so").c_str(), RTLD_NOW), dlclose};
    state_.assign(static_cast<size_t>(entry<long()>("state_size")()), junk);
    reset();
  }

  void reset() { entry<void(void*)>("reset")(state_.data()); }

  /// Gives nothing if the call fails. It throws if that has written an output.
  std::optional<Tensors> operator()(const Tensors& arguments) {
    std::vector<std::vector<char>> arrays;
    for (const Tensor& x : arguments) {
      with_element(x.dtype(), [&]<class T>(T) {
        const std::vector<T> elements = x.to_vector<T>();
        const auto* const first = reinterpret_cast<const char*>(elements.data());
        arrays.emplace_back(first, first + elements.size() * sizeof(T));
      });
    }
    for (const Tensor& y : results_)
      arrays.emplace_back(static_cast<size_t>(y.numel()) * size_of(y.dtype()), junk);
    const std::vector<std::vector<char>> before = arrays;
    std::vector<void*> addresses(arrays.size());
    std::ranges::transform(arrays, addresses.begin(), [](auto& array) { return array.data(); });
    if (entry<int(void*, void**)>("run")(state_.data(), addresses.data()) != 0) {
      if (arrays != before) throw std::runtime_error("a call that failed has written an array");
      return {};
    }
    Tensors results;
    for (size_t k = arguments.size(); const Tensor& like : results_) {
      with_element(like.dtype(), [&]<class T>(T) {
        const std::span elements(static_cast<const T*>(addresses[k++]),
                                 static_cast<size_t>(like.numel()));
        results.push_back(tensor(elements, like.shape()).to(like.dtype()));
      });
    }
    return results;
  }

 private:
  static constexpr char junk = 0x7F;  // a huge float, and a bad index

  /// It has a new name each time, since the loader knows a library by its path.
  struct Folder {
    Folder() { std::filesystem::create_directories(path); }
    Folder(const Folder&) = delete;
    Folder& operator=(const Folder&) = delete;
    ~Folder() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }

    static inline int count = 0;
    std::filesystem::path path = std::filesystem::temp_directory_path() /
                                 detail::join("reel-source-", getpid(), "-", ++count);
  };

  static void with_element(DType dtype, const auto& visit) {
    if (dtype == f32) return visit(float{});
    if (dtype == f64) return visit(double{});
    if (dtype == i32) return visit(int32_t{});
    dtype == i64 ? visit(int64_t{}) : visit(uint8_t{});
  }
  static const char* c_type_of(DType dtype) {
    if (is_floating(dtype)) return dtype == f32 ? "float" : "double";
    return dtype == i32 ? "int32_t" : dtype == i64 ? "int64_t" : "uint8_t";
  }
  template <class Signature>
  Signature* entry(const char* name) const {
    return reinterpret_cast<Signature*>(dlsym(library_.get(), name));
  }

  Tensors results_;
  std::shared_ptr<void> library_;
  std::vector<char> state_;
};

}  // namespace reel::test
