#include "case.h"

#include <reel/internal/subtape.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

namespace conformance {
namespace {

bool is_tensor(const json& value) { return value.is_object() && value.contains("dtype"); }

bool has_f32(const json& value) {
  if (is_tensor(value)) return value["dtype"] == "f32";
  return value.is_structured() && std::any_of(value.begin(), value.end(), has_f32);
}

DType dtype_of_case(const json& value, bool single) {
  static const std::map<std::string, DType> names{{"bool", boolean}, {"u8", u8},   {"i32", i32},
                                                  {"i64", i64},      {"f32", f32}, {"f64", f64}};
  const DType dtype = names.at(value.at("dtype"));
  return single && dtype == f64 ? f32 : dtype;
}

Shape shape_of(const json& value) { return value.at("shape").get<std::vector<int64_t>>(); }

/// Every second element of a larger buffer, at an offset, with the axes laid out in reverse.
Tensor strided(const Tensor& x) {
  std::vector<int> reversed(static_cast<size_t>(x.ndim()));
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  const Tensor turned = permute(x, reversed);
  Tensor buffer =
      full({2 * x.numel() + 3}, is_floating(x.dtype()) ? NAN : 1, x.dtype(), x.device());
  buffer.set({slice(3, {}, 2)}, flatten(turned));
  return permute(reshape(buffer[slice(3, {}, 2)], turned.shape()), reversed);
}

[[noreturn]] void mismatch(const auto&... parts) {
  std::ostringstream text;
  text.precision(17);
  (text << ... << parts);
  throw Mismatch(text.str());
}

Tensor inner(const Tensor& a, const Tensor& b) { return sum(a * b).to(f64); }

}  // namespace

double number_of(const json& value) {
  return value.is_string() ? std::stod(value.get<std::string>()) : value.get<double>();
}

Run::Run(const json& call, Variant variant)
    : call_(call), variant_(variant), is_f32_(variant.single || has_f32(call)) {
  const auto add = [&](const std::string& name, const json& value) {
    if (!is_tensor(value)) return;
    const bool tracked = call.contains("grads") && call["grads"].contains(name);
    // A root and not a Variable, which would pack a strided view.
    tensors_[name] = tracked ? detail::fresh_root(tensor_of(value)) : tensor_of(value);
    sources_[name] = &value;
  };
  for (const auto& [name, value] : call.at("args").items()) {
    add(name, value);
    for (size_t k = 0; value.is_array() && k < value.size(); ++k)
      add(name + "." + std::to_string(k), value[k]);
  }
}

Tensor Run::t(const std::string& name) const {
  if (const auto found = tensors_.find(name); found != tensors_.end()) return found->second;
  if (!(*this)[name].is_null()) mismatch(name, " is no tensor");
  return {};
}

Tensors Run::list(const std::string& name) const {
  Tensors all;
  while (all.size() < (*this)[name].size())
    all.push_back(t(name + "." + std::to_string(all.size())));
  return all;
}

Operand Run::operand(const std::string& name) const {
  const json& value = (*this)[name];
  if (value.is_object()) return tensors_.at(name);
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number_integer()) return value.get<int64_t>();
  return number_of(value);
}

Tensors Run::tensors() const {
  Tensors all;
  for (const auto& [name, tensor] : tensors_) all.push_back(tensor);
  return all;
}

Tensors Run::decoys() const {
  Tensors all;
  for (const auto& [name, source] : sources_) {
    json other = *source;
    std::reverse(other["data"].begin(), other["data"].end());
    for (json& each : other["data"]) {
      if (each.is_number_float()) each = each.get<double>() / 2;
    }
    const Tensor decoy = tensor_of(other);
    all.push_back(tensors_.at(name).requires_grad() ? detail::fresh_root(decoy) : decoy);
  }
  return all;
}

Run Run::with(const Tensors& tensors) const {
  Run other = *this;
  for (size_t k = 0; auto& [name, tensor] : other.tensors_) tensor = tensors[k++];
  return other;
}

Tensor Run::tensor_of(const json& value) const {
  if (value.is_null()) return {};
  const DType dtype = dtype_of_case(value, variant_.single);
  const json& data = value.at("data");
  std::vector<double> reals;
  if (is_floating(dtype)) std::ranges::transform(data, std::back_inserter(reals), number_of);
  const Tensor flat = is_floating(dtype) ? tensor(reals) : tensor(data.get<std::vector<int64_t>>());
  const Tensor x = reshape(flat.to(dtype), shape_of(value)).to(variant_.device);
  return variant_.strided ? strided(x) : x;
}

void Run::compare(const std::string& what, const Tensor& got, const json& want,
                  const std::string& rule) const {
  const DType dtype = dtype_of_case(want, variant_.single);
  if (got.dtype() != dtype || got.shape() != shape_of(want) || got.device() != variant_.device) {
    mismatch(what, " is ", got.dtype(), " ", got.shape(), " on ", got.device(), ", expected ",
             dtype, " ", shape_of(want));
  }
  if (!is_floating(dtype)) {
    if (json(got.to_vector<int64_t>()) != want["data"])
      mismatch(what, " is ", got, ", expected ", want["data"]);
    return;
  }
  std::vector<double> wanted;
  double largest = 1;
  for (const json& each : want["data"]) {
    const double value =
        wanted.emplace_back(dtype == f32 ? static_cast<float>(number_of(each)) : number_of(each));
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  const double rtol = rule == "exact" ? 0 : is_f32_ ? 1e-4 : 1e-9, atol = is_f32_ ? 1e-5 : 1e-10;
  const std::map<std::string, double> floors{{"scaled", atol * largest},
                                             {"plain", atol},
                                             {"relative", is_f32_ ? 1.2e-38 : 2.3e-308},
                                             {"exact", 0}};
  const bool signed_zero = what.starts_with("out") && call_.contains("tags") &&
                           std::ranges::count(call_["tags"], json("signed_zero")) > 0;
  const std::vector<double> values = got.to_vector<double>();
  for (size_t i = 0; i < values.size(); ++i) {
    const double a = values[i], b = wanted[i];
    bool close = std::isnan(b)   ? std::isnan(a)
                 : std::isinf(b) ? a == b
                                 : std::abs(a - b) <= rtol * std::abs(b) + floors.at(rule);
    if (signed_zero && b == 0) close = close && std::signbit(a) == std::signbit(b);
    if (!close) mismatch(what, " has ", a, " at ", i, ", expected ", b);
  }
}

void Run::check(const Tensors& outputs, const std::map<std::string, Variable>& parameters) const {
  const json& out = call_.at("out");
  if (outputs.size() != out.size()) mismatch(outputs.size(), " outputs, expected ", out.size());
  for (size_t k = 0; k < out.size(); ++k) {
    compare("out " + std::to_string(k), outputs[k], out[k], call_.value("tol", "scaled"));
  }
  if (call_.contains("grads")) {
    Tensor loss = scalar(0.0);
    Tensors cotangents, inputs;
    for (size_t k = 0; k < out.size(); ++k) {
      const Tensor given = tensor_of(call_["cotangents"][k]);
      cotangents.push_back(given.defined() ? detail::fresh_root(given) : given);
      if (given.defined()) loss += inner(outputs[k], cotangents[k]);
    }
    std::vector<std::pair<std::string, const json*>> wanted;
    for (const char* key : {"grads", "param_grads"}) {
      if (!call_.contains(key)) continue;
      for (const auto& [name, value] : call_[key].items()) {
        inputs.push_back(key == std::string("grads") ? t(name) : parameters.at(name).value());
        wanted.emplace_back("the gradient of " + name, &value);
      }
    }
    // Rules take other paths while they are being taped, so both are run.
    for (const bool taped : {false, true}) {
      const Tensors gradients = grad(loss, inputs, {.retain_graph = true, .create_graph = taped});
      for (size_t k = 0; k < inputs.size(); ++k)
        compare(wanted[k].first, gradients[k], *wanted[k].second);
      if (taped && call_.contains("second")) check_second_order(gradients, cotangents);
    }
  }
  for (const auto& [name, source] : sources_)
    compare("the argument " + name, t(name), *source, "exact");
}

void Run::check_forward_mode(const std::function<Tensors(const Run&)>& op) const {
  if (!call_.contains("grads")) return;
  for (const auto& [name, wanted] : call_["grads"].items()) {
    const auto loss = [&, &name = name](const Tensor& x) {
      Run moved = *this;
      moved.tensors_[name] = x;
      Tensor total = scalar(0.0).to(variant_.device);
      for (size_t k = 0; const Tensor& output : op(moved)) {
        const Tensor cotangent = tensor_of(call_["cotangents"][k++]);
        if (cotangent.defined()) total += inner(where(cotangent == 0, 0, output), cotangent);
      }
      return total;
    };
    const NoGrad no_grad;
    const Tensor x = t(name).detach();
    Tensors slopes;
    for (const Tensor& unit : eye(x.numel(), x.dtype(), x.device()))
      slopes.push_back(jvp(loss, x, reshape(unit, x.shape())).derivative);
    compare("the forward-mode gradient of " + name,
            x.empty() ? x : reshape(stack(slopes), x.shape()).to(x.dtype()), wanted);
  }
}

void Run::check_second_order(const Tensors& gradients, const Tensors& cotangents) const {
  const json& second = call_["second"];
  Tensor total = scalar(0.0);
  for (size_t k = 0; const auto& [name, value] : call_["grads"].items()) {
    total += inner(gradients[k++], tensor_of(second["v"][name]));
  }
  const BackwardOptions again{.retain_graph = true};
  for (const auto& [name, value] : second["grads"].items()) {
    compare("the second derivative in " + name, grad(total, t(name), again), value);
  }
  for (size_t k = 0; k < cotangents.size(); ++k) {
    if (!cotangents[k].defined()) continue;
    compare("the derivative in a cotangent", grad(total, cotangents[k], again),
            second["cotangent_grads"][k]);
  }
}

}  // namespace conformance
