// A function as C source, for targets that reel does not run on.
#pragma once

#include <reel/detail/call_with.h>
#include <reel/detail/visibility.h>

#include <filesystem>
#include <map>
#include <string>

REEL_API_BEGIN

namespace reel {

/// What `save_source` writes.
struct SourceOptions {
  /// It begins each identifier, and is a letter that letters, digits or underscores follow.
  std::string name = "model";
  /// Lists of text, such as the names of classes. The key `class_name` gives the function
  /// `const char* model_class_name(int k)`, which returns null past the end of its list.
  std::map<std::string, std::vector<std::string>> labels = {};
};

namespace detail {
void save_source(const std::filesystem::path& path, const ListFunction& f, const Tensors& examples,
                 const SourceOptions& options);
}

/// Writes what `f` computes at the examples' shapes as one header of C99, which is valid C++ too.
/// It needs only <math.h>, <stdint.h> and <string.h>, and takes no heap, lock, thread or mutable
/// global. Several translation units may include it.
///
///     save_source("amp.h", amp, {zeros({64})}, {.name = "amp"});
///
///     typedef struct { ... } amp_state;  // the workspace, the generator, and what `f` writes
///     void amp_reset(amp_state*);        // to the values that those had when it was saved
///     int amp_run(amp_state*, const float* input0, float* output0);  // 0, unless a check fails
///
/// Arguments and results are row-major arrays of their own dtypes, with `uint8_t` for bools.
/// Variables that are only read become constant arrays, and saving changes none. The generator goes
/// on from the saving thread's. A call that fails changes neither the state nor the outputs.
///
/// `f` is a module, or a function of up to 12 tensors or of one `Tensors`, and is called several
/// times. It may take gradients and an optimizer's step, and may use `scan` and `while_loop` of any
/// length. Both outcomes of each plain `if` and `while` are followed, up to 128 branches deep; a
/// call that goes deeper fails, as does one on which `f` would throw. Over 1,024 paths, `item()`,
/// and an op with no form in C are refused by name, and leave no file.
template <class F>
void save_source(const std::filesystem::path& path, const F& f, const Tensors& examples,
                 const SourceOptions& options = {}) {
  detail::save_source(
      path, [&](const Tensors& list) { return detail::call_with("save_source", f, list); },
      examples, options);
}

}  // namespace reel

REEL_API_END
