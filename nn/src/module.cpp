#include <reel/detail/fail.h>
#include <reel/internal/layer_watcher.h>
#include <reel/internal/variable_state.h>
#include <reel/nn/module.h>
#include <reel/ops.h>

#include <algorithm>
#include <cstdlib>
#include <ostream>
#include <set>
#include <typeinfo>
#include <unordered_map>
#include <unordered_set>

#ifndef _MSC_VER
#include <cxxabi.h>
#endif

namespace reel {

struct detail::ModuleNode {
  struct Member {
    std::string name;
    Variable variable;
    bool is_parameter;
    bool is_optional = false;  // in a loaded state
  };

  void claim(const std::string& name, const ModuleNode* child = nullptr) {
    if (join(".", name, ".").find("..") != std::string::npos)
      fail("add", "a name and its parts between dots must not be empty, got \"", name, "\"");
    if (names.contains(name)) fail("add", "the module has a member \"", name, "\" already");
    if (is_nested_with_another(name)) {
      std::set<std::string> added{name};
      for (const Member& member : child ? child->all_members() : std::vector<Member>())
        added.insert(join(name, ".", member.name));
      for (const Member& member : all_members()) {
        if (added.contains(member.name))
          fail("add", "the module has a member \"", member.name, "\" already");
      }
    }
    names.insert(name);
  }

  /// As "a" and "a.b" are, whose states may then clash.
  [[nodiscard]] bool is_nested_with_another(const std::string& name) const {
    for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      if (names.contains(name.substr(0, dot))) return true;
    }
    const auto next = names.lower_bound(name + '.');
    return next != names.end() && next->starts_with(name + '.');
  }

  [[nodiscard]] bool holds(const ModuleNode* other) const {
    return this == other || std::ranges::any_of(children, [&](const auto& child) {
             return child.second->holds(other);
           });
  }

  /// Its own members and then those of its children, under dotted names.
  [[nodiscard]] std::vector<Member> all_members() const {
    std::vector<Member> all = members;
    for (const auto& [prefix, child] : children) {
      for (Member& member : child->all_members()) {
        member.name = join(prefix, ".", member.name);
        all.push_back(std::move(member));
      }
    }
    return all;
  }

  [[nodiscard]] std::vector<Member> distinct_parameters() const {
    std::vector<Member> all = all_members();
    std::unordered_set<const void*> seen;
    std::erase_if(all, [&](const Member& m) {
      return !m.is_parameter || !seen.insert(m.variable.id()).second;
    });
    return all;
  }

  void set_training(bool on) {
    training.set(on);
    for (const auto& [name, child] : children) child->set_training(on);
  }

  void convert(const Function& conversion) const {
    Writes changes;  // so that a failure changes nothing
    for (const Member& member : all_members()) {
      const VariableState& state = VariableState::of(member.variable);
      for (const Cell& cell : {state.value, state.gradient}) {
        if (const Tensor value = cell.get(); value.defined())
          changes.emplace_back(cell, conversion(value.detach()));
      }
    }
    commit(changes);
  }

  [[nodiscard]] int64_t parameter_count() const {
    int64_t count = 0;
    for (const Member& parameter : distinct_parameters()) count += parameter.variable.numel();
    return count;
  }

  /// Empty for a module that is in no other.
  [[nodiscard]] std::string dotted_name() const {
    const std::shared_ptr<ModuleNode> holder = parent.lock();
    if (!holder) return "";
    const std::string outer = holder->dotted_name();
    return outer.empty() ? name_in_parent : join(outer, ".", name_in_parent);
  }

  void print(std::ostream& out, const std::string& title, size_t depth) const {
    const int64_t count = parameter_count();
    out << without_controls(title)
        << (count == 0 ? "" : join(": ", count, count == 1 ? " parameter" : " parameters"));
    for (const auto& [name, child] : children) {
      out << '\n' << std::string(2 * depth + 2, ' ');
      child->print(out, join("(", name, ") ", child->label), depth + 1);
    }
  }

  static const ModuleNode& of(const nn::Module& module) { return *module.node_; }

  /// Notes that `fresh` takes this module's place, and which Variables no module then holds.
  void retire_for(const ModuleNode& fresh) const {
    family.join(fresh.family);
    std::unordered_set<const void*> staying;
    for (const Member& member : fresh.all_members()) staying.insert(member.variable.id());
    for (const Member& member : all_members()) {
      VariableState& state = VariableState::of(member.variable);
      if (member.is_parameter && --state.places <= 0 && !staying.contains(member.variable.id()))
        state.is_retired = true;
    }
  }

  VariableFamily family;
  std::string label;
  std::string type;  // the module's C++ type, once it has been added to a parent
  std::set<std::string> names;
  std::vector<Member> members;
  std::vector<std::pair<std::string, std::shared_ptr<ModuleNode>>> children;
  Flag training{true};
  std::weak_ptr<ModuleNode> parent = {};  // the last one that it was added to
  std::string name_in_parent = {};
};

namespace nn {
namespace {

using namespace detail;

/// The label, or else the type's name without its namespaces.
std::string label_of(const ModuleNode& node, std::string_view type) {
  if (!node.label.empty()) return node.label;
  return std::string(type.substr(type.rfind(':', type.find('<')) + 1));
}

std::string listed(const std::vector<std::string>& names) {
  std::string text;
  for (size_t i = 0; i < names.size() && i < 8; ++i)
    text += join(i > 0 ? ", \"" : "\"", names[i], "\"");
  return names.empty()      ? "none"
         : names.size() > 8 ? join(text, " and ", names.size() - 8, " more")
                            : text;
}

}  // namespace

Module::Module() : node_(std::make_shared<ModuleNode>()) {}
Module::Module(std::string label) : Module() { node_->label = std::move(label); }
// Shared and not moved, so that what is left behind is never null.
Module::Module(Module&& other) noexcept : node_(other.node_) {  // NOLINT(performance-move-*)
}
Module::~Module() = default;

// The parents hold the node, so that stays, and takes the new contents.
void Module::hand_place_to(Module& fresh, std::string_view type, bool is_own_type) const {
  if (type == type_name<Sequential::Layer>())
    fail("replace", "needs a Sequential's layer by its own type, as in net[0].as<Linear>()");
  if (!is_own_type) fail("replace", "needs the member by its own type, not by a base");
  if (fresh.node_->holds(node_.get()))
    fail("replace", "the new module holds the one that it is to replace");
  ModuleNode copy{{},
                  label_of(*fresh.node_, type),
                  std::string(type),
                  fresh.node_->names,
                  fresh.node_->members,
                  fresh.node_->children};
  node_->retire_for(*fresh.node_);
  node_->label = std::move(copy.label);
  node_->type = std::move(copy.type);
  node_->names = std::move(copy.names);
  node_->members = std::move(copy.members);
  node_->children = std::move(copy.children);
  for (const auto& [name, child] : node_->children) {
    child->parent = node_;
    child->name_in_parent = name;
  }
  node_->set_training(training());
  fresh.node_ = node_;
}

bool Module::was_added_as(std::string_view type) const { return node_->type == type; }

void Module::attach(const std::string& name, const Module& child, std::string_view type) {
  node_->claim(name, child.node_.get());
  child.node_->label = label_of(*child.node_, type);
  child.node_->type = type;
  node_->family.join(child.node_->family);
  node_->children.emplace_back(name, child.node_);
  child.node_->parent = node_;
  child.node_->name_in_parent = name;
}

void Module::run_watched(const std::function<Tensors()>& forward) const {
  const LayerScope layer(node_->dotted_name());
  const Tensors outputs = forward();
  if (layer.is_watched()) layer.report(describe_call(*this, node_->type, outputs));
}

void Module::put_name_before(Error& error) const {
  const std::string name = without_controls(node_->dotted_name());
  const std::string_view message = error.what();
  // A module inside this one has put a longer name there.
  if (name.empty() || message.starts_with(name + ".") || message.starts_with(name + ": ")) return;
  prefix_error(error, node_->dotted_name());
}

void Module::attach(const std::string& name, const Variable& parameter) {
  node_->claim(name);
  VariableState& state = VariableState::of(parameter);
  node_->family.join(state.family);
  ++state.places;
  state.is_retired = false;
  node_->members.push_back({name, parameter, true});
}

Variable Module::add_buffer(const std::string& name, const Tensor& initial) {
  return share_buffer(name, Variable(initial, false));
}

Variable Module::share_buffer(const std::string& name, const Variable& buffer) {
  node_->claim(name);
  node_->members.push_back({name, buffer, false});
  return buffer;
}

Variable Module::add_optional_buffer(const std::string& name, const Tensor& initial) {
  const Variable buffer = add_buffer(name, initial);
  node_->members.back().is_optional = true;
  return buffer;
}

std::vector<Variable> Module::parameters() const {
  node_->family.account_for();
  std::vector<Variable> all;
  for (const auto& member : node_->distinct_parameters()) all.push_back(member.variable);
  return all;
}

std::map<std::string, Variable> Module::named_parameters() const {
  node_->family.account_for();
  std::map<std::string, Variable> all;
  for (const auto& member : node_->distinct_parameters()) all.emplace(member.name, member.variable);
  return all;
}

std::map<std::string, Variable> Module::named_buffers() const {
  std::map<std::string, Variable> all;
  for (const auto& member : node_->all_members()) {
    if (!member.is_parameter) all.emplace(member.name, member.variable);
  }
  return all;
}

StateDict Module::state_dict() const {
  node_->family.account_for();
  StateDict state;
  for (const auto& member : node_->all_members())
    state.emplace(member.name, member.variable.detach());
  return state;
}

LoadReport Module::load_state_dict(const StateDict& state, LoadOptions options) {
  node_->family.account_for();
  LoadReport report;
  std::vector<std::pair<Variable, Tensor>> changes;
  std::set<std::string> known;
  // A tied variable is given by any one of its names. This holds the first, and its change.
  std::unordered_map<const void*, std::pair<std::string, size_t>> given;
  const std::vector<ModuleNode::Member> members = node_->all_members();
  for (const auto& member : members) {
    known.insert(member.name);
    const auto found = state.find(member.name);
    if (found == state.end()) continue;
    if (options.skip_mismatched && found->second.defined() &&
        found->second.shape() != member.variable.shape())
      continue;
    const std::string op = join("load_state_dict: \"", member.name, "\"");
    changes.emplace_back(member.variable,
                         VariableState::of(member.variable).fitted(op.c_str(), found->second));
    const auto [first, is_new] =
        given.try_emplace(member.variable.id(), member.name, changes.size() - 1);
    const Tensor &value = changes.back().second, &earlier = changes[first->second.second].second;
    if (!is_new && Access::array(value) != Access::array(earlier) &&
        !all((value == earlier) | (isnan(value) & isnan(earlier)))) {
      fail("load_state_dict", "\"", first->second.first, "\" and \"", member.name,
           "\" are one tied Variable, and the state has two values for it; erase one of them");
    }
  }
  for (const auto& member : members) {
    if (!member.is_optional && !given.contains(member.variable.id()))
      report.missing.push_back(member.name);
  }
  for (const auto& [name, value] : state) {
    if (!known.contains(name)) report.unexpected.push_back(name);
  }
  if (options.strict && !(report.missing.empty() && report.unexpected.empty())) {
    fail("load_state_dict", "names differ; missing: ", listed(report.missing),
         "; unexpected: ", listed(report.unexpected), "; {.strict = false} loads the rest");
  }
  for (const auto& [variable, value] : changes) variable.assign(value);
  return report;
}

void Module::train(bool on) { node_->set_training(on); }
void Module::eval() { train(false); }
bool Module::training() const { return node_->training.get(); }

void Module::set_requires_grad(bool on) {
  for (const Variable& parameter : parameters()) parameter.set_requires_grad(on);
}

void Module::zero_grad() {
  for (const Variable& parameter : parameters()) parameter.zero_grad();
}

void Module::to(DType dtype) {
  if (!is_floating(dtype)) fail("to", "a module needs f32 or f64, got ", dtype);
  node_->convert([&](const Tensor& x) { return is_floating(x.dtype()) ? x.to(dtype) : x; });
}

void Module::to(Device device) {
  node_->convert([&](const Tensor& x) { return x.to(device); });
}

std::ostream& operator<<(std::ostream& out, const Module& module) {
  // A module with a label may come from code that was built without RTTI.
  if (!ModuleNode::of(module).label.empty()) return print_module(out, module, {});
#ifdef _MSC_VER  // whose names read "class name"
  const std::string_view type = typeid(module).name();
  return print_module(out, module, type.substr(type.find(' ') + 1));
#else
  const std::unique_ptr<char, decltype(&std::free)> type(
      abi::__cxa_demangle(typeid(module).name(), nullptr, nullptr, nullptr), &std::free);
  return print_module(out, module, type ? type.get() : "Module");
#endif
}

Sequential::Layer::Layer(Function function, std::shared_ptr<Module> module)
    : Module("a function"), function_(std::move(function)), module_(std::move(module)) {
  if (module_) node_ = module_->node_;
}

Tensor Sequential::Layer::operator()(const Tensor& x) const {
  return as_layer([&] { return function_(x); });
}

void Sequential::push_function(Function function) {
  layers_.push_back({std::move(function), nullptr});
  layers_.back().node_->parent = node_;
  layers_.back().node_->name_in_parent = std::to_string(size() - 1);
}

void Sequential::Layer::refuse_type() const {
  fail("as", "the layer is of another type: it is ", node_->label);
}

size_t Sequential::checked(int64_t i) const {
  const int64_t count = std::ssize(layers_);
  if (i < -count || i >= count)
    fail("Sequential", "index ", i, " is out of range for size ", count);
  return static_cast<size_t>(i < 0 ? i + count : i);
}

Tensor Sequential::operator()(const Tensor& x) const {
  return as_layer([&] {
    Tensor y = x;
    for (const Layer& layer : layers_) y = layer(y);
    return y;
  });
}

}  // namespace nn

detail::LayerCall detail::describe_call(const nn::Module& module, std::string_view type,
                                        const Tensors& outputs) {
  const ModuleNode& node = ModuleNode::of(module);
  return {nn::label_of(node, type), outputs, node.parameter_count()};
}

std::ostream& detail::print_module(std::ostream& out, const nn::Module& module,
                                   std::string_view type) {
  const ModuleNode& node = ModuleNode::of(module);
  node.print(out, nn::label_of(node, type), 0);
  return out;
}

}  // namespace reel
