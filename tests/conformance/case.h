// One run of a conformance case: its JSON as tensors in some precision, layout and device, and the
// comparison of results.
#pragma once

#include <reel/reel.h>

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace conformance {

using nlohmann::json;
using namespace reel;

/// A result is not the expected one, or the case cannot be run. Not a reel::Error, so that it never
/// counts as a rejection.
struct Mismatch : std::runtime_error {
  using runtime_error::runtime_error;
};

/// How the op of a case is called. Modules and optimizers know the first two.
enum class Mode { eager, compiled, batched, forward };

struct Variant {
  bool single;  // f64 tensors become f32
  bool strided;
  Device device;
  Mode mode = Mode::eager;
};

double number_of(const json& value);

class Run {
 public:
  /// `call` has the "args", and the "grads" whose keys say which of them take gradients.
  Run(const json& call, Variant variant);

  [[nodiscard]] const Variant& variant() const { return variant_; }
  [[nodiscard]] const json& operator[](const std::string& name) const {
    return call_.at("args").at(name);
  }
  /// A tensor argument, by a name such as "input" or "tensors.1". Undefined for null.
  [[nodiscard]] Tensor t(const std::string& name) const;
  [[nodiscard]] Tensors list(const std::string& name) const;
  [[nodiscard]] Operand operand(const std::string& name) const;
  [[nodiscard]] double real(const std::string& name) const { return number_of((*this)[name]); }

  /// The tensor arguments, in the order of their names.
  [[nodiscard]] Tensors tensors() const;
  /// Others of the same forms, with other values.
  [[nodiscard]] Tensors decoys() const;
  /// The same call on those tensors.
  [[nodiscard]] Run with(const Tensors& tensors) const;

  [[nodiscard]] Tensor tensor_of(const json& value) const;
  void compare(const std::string& what, const Tensor& got, const json& want,
               const std::string& rule = "scaled") const;
  /// Compares the outputs and all derivatives that the case gives, then the unchanged arguments.
  void check(const Tensors& outputs, const std::map<std::string, Variable>& parameters = {}) const;

  /// Compares the gradients that the case gives with those from one tangent for each element.
  void check_forward_mode(const std::function<Tensors(const Run&)>& op) const;

 private:
  void check_second_order(const Tensors& gradients, const Tensors& cotangents) const;

  const json& call_;
  Variant variant_;
  bool is_f32_;
  std::map<std::string, Tensor> tensors_;
  std::map<std::string, const json*> sources_;
};

Tensors call_op(const std::string& op, const Run& run);
void run_optimizer_case(const json& test, Variant variant);
void run_module_case(const json& test, const std::filesystem::path& folder, Variant variant);

}  // namespace conformance
