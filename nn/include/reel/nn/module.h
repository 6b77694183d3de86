// Module, which owns variables and submodules, and the modules that only hold others.
#pragma once

#include <reel/count.h>
#include <reel/detail/thread_state.h>
#include <reel/detail/type_name.h>
#include <reel/detail/visibility.h>
#include <reel/functional.h>
#include <reel/state_dict.h>
#include <reel/variable.h>

#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

REEL_API_BEGIN

namespace reel::nn {
class Module;
}

namespace reel::detail {
struct ModuleNode;
/// A module that has no label is printed under the name of that type.
std::ostream& print_module(std::ostream& out, const nn::Module& module, std::string_view type);

struct LayerCall;
LayerCall describe_call(const nn::Module& module, std::string_view type, const Tensors& outputs);
/// What a summary shows of a layer's result.
template <class Result>
Tensors layer_outputs(const Result& result) {
  Tensors outputs;
  if constexpr (std::convertible_to<Result, Tensor>) {
    outputs.push_back(result);
  } else if constexpr (std::same_as<Result, Tensors>) {
    outputs = result;
  } else if constexpr (std::same_as<Result, StateDict>) {
    for (const auto& [name, output] : result) outputs.push_back(output);
  } else if constexpr (requires { Tensor(result.output); }) {
    outputs.push_back(result.output);
  }
  return outputs;
}
}  // namespace reel::detail

namespace reel::nn {

template <int Rank>
class BatchNorm;

/// How `load_state_dict` takes names that do not match.
struct LoadOptions {
  bool strict = true;  ///< throw; else load what matches and report the rest
  bool skip_mismatched =
      false;  ///< leave a variable of another shape as it is; it counts as missing
};
/// The names that did not match.
struct LoadReport {
  std::vector<std::string> missing;     ///< in the module and not in the state
  std::vector<std::string> unexpected;  ///< in the state and not in the module
};

/// A module moves, and is never copied or assigned by accident: a second network is built, then
/// given the first one's `state_dict()`. State names and layouts are PyTorch's. Const calls are
/// safe from many threads in eval mode.
///
///     struct Net : nn::Module {
///       nn::Linear hidden = add("hidden", nn::Linear(2, 32));
///       const Variable scale = add("scale", Variable(scalar(1.0f)));
///       Tensor operator()(const Tensor& x) const { return scale * tanh(hidden(x)); }
///     };
class Module {
 public:
  /// An empty module, in training mode.
  Module();
  /// Takes over the other's variables and submodules.
  Module(Module&& other) noexcept;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  Module& operator=(Module&&) = delete;
  virtual ~Module();

  /// Each parameter once, in the order of `add`. Frozen ones are included, and buffers are not.
  [[nodiscard]] std::vector<Variable> parameters() const;
  /// The same by dotted name. A tied parameter has its first name.
  [[nodiscard]] std::map<std::string, Variable> named_parameters() const;
  /// The buffers by dotted name, such as running statistics.
  [[nodiscard]] std::map<std::string, Variable> named_buffers() const;
  /// A snapshot of all parameters and buffers, under all their names.
  [[nodiscard]] StateDict state_dict() const;
  /// Loads everything or, if it throws, nothing. Values take the module's dtypes and devices.
  /// A tied variable needs only one of its names; given several, their values must be equal. A
  /// batch norm keeps its `num_batches_tracked` if the state has none.
  LoadReport load_state_dict(const StateDict& state, LoadOptions options = {});

  /// Sets the mode of this module and all below it.
  void train(bool on = true);
  /// As `train(false)`.
  void eval();
  /// Whether it is in training mode.
  [[nodiscard]] bool training() const;
  /// Freezes or thaws all parameters.
  void set_requires_grad(bool on);
  /// Drops the gradients of all parameters.
  void zero_grad();
  /// Converts the float parameters and buffers. An optimizer's state follows at its next step.
  void to(DType dtype);
  /// Moves all parameters and buffers. An optimizer's state follows at its next step.
  void to(Device device);

 protected:
  /// An empty module that prints as `label` and not as its C++ type.
  explicit Module(std::string label);

  /// Registers a submodule, or a Variable as a parameter, and returns it. To tie weights, add one
  /// Variable in two places. The name may have dots, as in "attention.self.query". An optimizer's
  /// first step throws if the loss uses a trainable member that was not passed to `add`.
  template <class T>
    requires std::derived_from<T, Module> || std::same_as<T, Variable>
  T add(const std::string& name, T module_or_variable) {
    if constexpr (std::same_as<T, Variable>) {
      attach(name, module_or_variable);
    } else {
      attach(name, module_or_variable, detail::type_name<T>());
    }
    return module_or_variable;
  }
  /// Registers state that is saved and converted but not trained.
  Variable add_buffer(const std::string& name, const Tensor& initial);
  /// Registers a buffer of another module, which both then use.
  Variable share_buffer(const std::string& name, const Variable& buffer);

  /// Returns `forward()`. An error in it then begins with this module's dotted name, and a
  /// `summary` has a line for it. The built-in layers do this, and a `Sequential` does it for its
  /// layers.
  ///
  ///     return as_layer([&] { return x + inner(x); });
  template <std::invocable F>
  std::invoke_result_t<F> as_layer(const F& forward) const {
    try {
      if (!detail::modes.layer_watcher) return forward();
      std::optional<std::invoke_result_t<F>> result;
      run_watched([&] { return detail::layer_outputs(result.emplace(forward())); });
      return *std::move(result);
    } catch (Error& error) {
      put_name_before(error);
      throw;
    }
  }

 private:
  friend struct detail::ModuleNode;
  template <int Rank>
  friend class BatchNorm;
  friend class Sequential;
  template <std::derived_from<Module> T>
  friend class ModuleList;
  template <std::derived_from<Module> T>
  friend void replace(T& member, T fresh);
  /// Gives `fresh`, which is of that type, this module's place in its parents, and its mode.
  void hand_place_to(Module& fresh, std::string_view type, bool is_own_type) const;
  /// Whether it had that type when it was registered.
  [[nodiscard]] bool was_added_as(std::string_view type) const;
  /// A buffer that a loaded state may lack.
  Variable add_optional_buffer(const std::string& name, const Tensor& initial);
  void attach(const std::string& name, const Module& child, std::string_view type);
  void attach(const std::string& name, const Variable& parameter);
  void run_watched(const std::function<Tensors()>& forward) const;
  void put_name_before(Error& error) const;

  std::shared_ptr<detail::ModuleNode> node_;
};

#ifdef __cpp_rtti
/// Prints the tree of modules with their parameter counts.
std::ostream& operator<<(std::ostream& out, const Module& module);
#else
/// Prints the tree of modules with their parameter counts.
template <std::derived_from<Module> T>
std::ostream& operator<<(std::ostream& out, const T& module) {
  return detail::print_module(out, module, detail::type_name<T>());
}
#endif

/// Puts `fresh` in the place of a registered submodule, as in `replace(net.fc, Linear(512, 10))`.
/// It takes over the old one's name and mode. Build the optimizer afterwards. `fresh` cannot hold
/// the module that it replaces: to add a layer to a Sequential, use `push_back`.
template <std::derived_from<Module> T>
void replace(T& member, T fresh) {
#ifdef __cpp_rtti
  const bool is_own_type = typeid(member) == typeid(T);
#else
  const bool is_own_type = member.was_added_as(detail::type_name<T>());
#endif
  member.hand_place_to(fresh, detail::type_name<T>(), is_own_type);
  [&]() noexcept {  // a module cannot be assigned
    std::destroy_at(&member);
    std::construct_at(&member, std::move(fresh));
  }();
}

/// Calls its layers in turn. Their state is named by position, from "0".
class Sequential : public Module {
 public:
  /// One of its layers, whatever the type: a module that can be called, frozen or saved alone.
  class Layer : public Module {
   public:
    /// Calls the module or the function. An error in it begins with its dotted name.
    Tensor operator()(const Tensor& x) const;
    /// The module itself, as in `net[0].as<Linear>().weight`. Throws if it is no T. In a
    /// program without RTTI, T must be the module's own type, and not a base.
    template <std::derived_from<Module> T>
    [[nodiscard]] const T& as() const {
#ifdef __cpp_rtti
      const auto* module = dynamic_cast<const T*>(module_.get());
#else
      const bool is_one = std::same_as<T, Module> || was_added_as(detail::type_name<T>());
      const auto* module = is_one ? static_cast<const T*>(module_.get()) : nullptr;
#endif
      if (!module) refuse_type();
      return *module;
    }
    /// The same, to change or `replace`.
    template <std::derived_from<Module> T>
    [[nodiscard]] T& as() {
      return const_cast<T&>(std::as_const(*this).template as<T>());
    }

   private:
    friend class Sequential;
    Layer(Function function, std::shared_ptr<Module> module);
    [[noreturn]] void refuse_type() const;

    Function function_;
    std::shared_ptr<Module> module_;  // null for a plain callable
  };

  /// From modules, or callables without state.
  Sequential(std::invocable<const Tensor&> auto... layers) : Module("Sequential") {
    (push_back(std::move(layers)), ...);
  }

  /// Adds a last layer.
  template <std::invocable<const Tensor&> T>
  void push_back(T layer) {
    if constexpr (std::derived_from<T, Module>) {
      auto held = std::make_shared<T>(add(std::to_string(size()), std::move(layer)));
      layers_.push_back({[held](const Tensor& x) { return (*held)(x); }, held});
    } else {
      push_function(std::move(layer));
    }
  }
  /// The number of layers.
  [[nodiscard]] size_t size() const { return layers_.size(); }
  /// One of them; a negative position counts from the end.
  [[nodiscard]] const Layer& operator[](int64_t i) const { return layers_[checked(i)]; }
  /// One of them, to freeze or switch.
  [[nodiscard]] Layer& operator[](int64_t i) { return layers_[checked(i)]; }
  /// The output of the last layer.
  Tensor operator()(const Tensor& x) const;

 private:
  void push_function(Function function);
  [[nodiscard]] size_t checked(int64_t i) const;

  std::vector<Layer> layers_;
};

/// Modules of one type, for the owner to call as it likes. Their state is named by position.
template <std::derived_from<Module> T>
class ModuleList : public Module {
 public:
  /// An empty list.
  ModuleList() : Module("ModuleList") {}
  /// `count` modules, each built from the same arguments.
  explicit ModuleList(Count count, const auto&... arguments) : ModuleList() {
    const int64_t wanted = count.checked("ModuleList", "the count");
    if (wanted < 0) detail::fail("ModuleList", "the count must be at least 0, got ", wanted);
    while (std::ssize(modules_) < wanted) push_back(T(arguments...));
  }

  /// Adds a last module.
  void push_back(T module) { modules_.push_back(add(std::to_string(size()), std::move(module))); }
  /// The number of modules.
  [[nodiscard]] size_t size() const { return modules_.size(); }
  /// The module at that position. It throws if there is none.
  [[nodiscard]] const T& operator[](size_t i) const { return modules_[checked(i)]; }
  /// One of them, to freeze or switch.
  [[nodiscard]] T& operator[](size_t i) { return modules_[checked(i)]; }
  /// The first, for iteration.
  [[nodiscard]] auto begin() const { return modules_.begin(); }
  /// Past the last.
  [[nodiscard]] auto end() const { return modules_.end(); }

 private:
  [[nodiscard]] size_t checked(size_t i) const {
    if (i < size()) return i;
    throw Error("ModuleList: index " + std::to_string(i) + " is out of range for size " +
                std::to_string(size()));
  }

  std::vector<T> modules_;
};

}  // namespace reel::nn

REEL_API_END
