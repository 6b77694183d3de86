// Module, which owns variables and submodules, and the modules that only hold others.
#pragma once

#include <reel/detail/counts.h>
#include <reel/functional.h>
#include <reel/state_dict.h>
#include <reel/variable.h>

#include <iosfwd>
#include <map>
#include <memory>
#include <string>
#include <typeinfo>
#include <vector>

namespace reel::detail {
struct ModuleNode;
}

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
  /// A tied variable needs only one of its names; given several, it takes the one added last. A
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
  /// Variable in two places. The name may have dots, as in "attention.self.query". A member that is
  /// not passed to `add` is neither trained nor saved.
  template <class T>
    requires std::derived_from<T, Module> || std::same_as<T, Variable>
  T add(const std::string& name, T module_or_variable) {
    attach(name, module_or_variable);
    return module_or_variable;
  }
  /// Registers state that is saved and converted but not trained.
  Variable add_buffer(const std::string& name, const Tensor& initial);
  /// Tells `compile` that this module is in use, so that it records again after a `replace`. A
  /// module need not call this if it has a variable or asks for its mode.
  void note_use() const;

 private:
  friend std::ostream& operator<<(std::ostream& out, const Module& module);
  template <int Rank>
  friend class BatchNorm;
  friend class Sequential;
  template <std::derived_from<Module> T>
  friend class ModuleList;
  template <std::derived_from<Module> T>
  friend void replace(T& member, T fresh);
  /// Gives `fresh` this module's place in its parents, and its mode.
  void hand_place_to(Module& fresh) const;
  void note_change_of_layers() const;
  /// A buffer that a loaded state may lack.
  Variable add_optional_buffer(const std::string& name, const Tensor& initial);
  void attach(const std::string& name, const Module& child);
  void attach(const std::string& name, const Variable& parameter);

  std::shared_ptr<detail::ModuleNode> node_;
};

/// Prints the tree of modules with their parameter counts.
std::ostream& operator<<(std::ostream& out, const Module& module);

/// Puts `fresh` in the place of a registered submodule, as in `replace(net.fc, Linear(512, 10))`.
/// It takes over the old one's name and mode. Build the optimizer afterwards. `fresh` cannot hold
/// the module that it replaces: to add a layer to a Sequential, use `push_back`.
template <std::derived_from<Module> T>
void replace(T& member, T fresh) {
  if (typeid(member) != typeid(T))
    detail::fail("replace", "needs the member by its own type, not by a base");
  member.hand_place_to(fresh);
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
    /// Applies the layer.
    Tensor operator()(const Tensor& x) const { return function_(x); }
    /// The module itself, as in `net[0].as<Linear>().weight`. Throws if it is no T.
    template <std::derived_from<Module> T>
    [[nodiscard]] const T& as() const {
      const auto* module = dynamic_cast<const T*>(module_.get());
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
    note_change_of_layers();
    if constexpr (std::derived_from<T, Module>) {
      auto held = std::make_shared<T>(add(std::to_string(size()), std::move(layer)));
      layers_.push_back({[held](const Tensor& x) { return (*held)(x); }, held});
    } else {
      layers_.push_back({std::move(layer), nullptr});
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
  explicit ModuleList(size_t count, const auto&... arguments) : ModuleList() {
    const auto wanted = static_cast<int64_t>(count);  // a negative count has wrapped around
    if (wanted < 0) detail::fail("ModuleList", "the count must be at least 0, got ", wanted);
    while (size() < count) push_back(T(arguments...));
  }
  /// The same from a float, which must be a whole number.
  explicit ModuleList(std::floating_point auto count, const auto&... arguments)
      : ModuleList(static_cast<size_t>(detail::whole_number("ModuleList", "the count", count)),
                   arguments...) {}

  /// Adds a last module.
  void push_back(T module) {
    note_change_of_layers();
    modules_.push_back(add(std::to_string(size()), std::move(module)));
  }
  /// The number of modules.
  [[nodiscard]] size_t size() const {
    note_use();
    return modules_.size();
  }
  /// One of them.
  [[nodiscard]] const T& operator[](size_t i) const { return modules_[checked(i)]; }
  /// One of them, to freeze or switch.
  [[nodiscard]] T& operator[](size_t i) { return modules_[checked(i)]; }
  /// The first, for iteration.
  [[nodiscard]] auto begin() const {
    note_use();
    return modules_.begin();
  }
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
