// A model as it runs: functions inlined, operators looked up, and names turned into slots.
#pragma once

#include <reel/onnx.h>
#include <reel/variable.h>

#include "format/messages.h"

namespace reel::detail::onnx {

struct Operator;
struct Subgraph;

using Slots = std::vector<size_t>;
/// The slot of an input or an output that is left out. It holds nothing.
inline constexpr size_t no_slot = 0;

struct Operation {
  [[nodiscard]] bool is(std::string_view type) const;

  const Operator* op = nullptr;
  std::string name;  // for messages
  int64_t opset = 0;
  AttributeList attributes;
  Slots inputs, outputs;
  std::vector<Subgraph> subgraphs;  // in the order of their attributes
  int64_t element_type = 0;         // of its first output in the file, or 0 if that is unknown
  Slots last_uses;                  // which nothing reads afterwards
};

/// It may read the slots of the graphs around it.
struct Subgraph {
  Slots inputs, outputs;
  std::vector<Operation> operations;
  std::vector<ValueInfoProto> declared_outputs;  // of a graph inside a node
};

/// Calls `f` with each operation, from the last to the first, and with those inside one after it.
void each_operation(Subgraph& graph, const std::function<void(Operation&)>& f);

/// A value that the file holds: an initializer or a Constant.
struct StoredValue {
  enum class Role : uint8_t { constant, buffer, parameter };

  size_t slot;
  TensorProto tensor;
  bool is_initializer;
  std::string input = {};  // of which it is the default, if of any
  Role role = Role::constant;
  std::optional<Variable> variable = {};  // unless it is a constant; it then takes the value over
  std::string member = {};                // the variable's name in the module
  DType dtype = f32;                      // of the variable at first
};

struct Network {
  size_t add_slot() { return slot_count++; }
  void store(size_t slot, TensorProto tensor, bool is_initializer, std::string input = "");
  [[nodiscard]] const StoredValue* stored_in(size_t slot) const;

  static reel::onnx::Model model_of(const ModelProto& model);

  Subgraph main;
  Subgraph unfused;                           // which still has each of the file's values
  std::map<std::string, size_t> named_slots;  // of the values in `unfused`
  size_t slot_count = no_slot + 1;
  std::map<size_t, StoredValue> stored;  // by slot
  std::vector<ValueInfoProto> inputs;
  std::map<std::string, ValueInfoProto>
      optional_inputs;  // which have an initializer as their default
  Names input_names, output_names;
  Metadata notes;
};

/// The type in the file of output k, from those of the slots so far. It is 0 where it is unknown.
int64_t element_type_of(const Operation& operation, const std::vector<int64_t>& types, size_t k);

/// Refuses all that reel lacks, in one message.
Network link(const ModelProto& model);
/// Decides which stored values are parameters and buffers.
void assign_roles(Network& network, const ModelProto& model);
/// Puts one operator in the place of each run of nodes that spells it out, and drops unused nodes.
void fuse(Network& network);

/// The part of a fused network that computes the value of that name.
Network cut_at(Network network, const std::string& value);

/// The outputs, from the inputs in their order. Of `named`, it takes the optional inputs.
Tensors run(const Network& network, const Tensors& inputs, bool is_training,
            const StateDict& named = {});

}  // namespace reel::detail::onnx
