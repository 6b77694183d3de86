// From messages to bytes. The numbers of the fields are those of onnx.proto.
#include <reel/detail/foreign.h>
#include <reel/internal/system.h>
#include <reel/shaping.h>

#include <protozero/pbf_writer.hpp>

#include "format/messages.h"

namespace reel::detail::onnx {
namespace {

constexpr int64_t ir_version = 8;  // the one that came with opset 18

/// The fields of one message, in a buffer of their own: protozero's nested writer would drop an
/// empty message, such as the shape of a scalar.
class Message {
 public:
  Message& add(uint32_t field, int64_t number) {
    protozero::pbf_writer(bytes).add_int64(field, number);
    return *this;
  }
  Message& add(uint32_t field, std::string_view text) {
    protozero::pbf_writer(bytes).add_bytes(field, text.data(), text.size());
    return *this;
  }
  Message& add(uint32_t field, const Message& inner) { return add(field, inner.bytes); }
  void add_float(uint32_t field, double number) {
    protozero::pbf_writer(bytes).add_float(field, static_cast<float>(number));
  }
  void add_note(uint32_t field, std::string_view key, std::string_view value) {
    add(field, Message().add(1, key).add(2, value));
  }

  std::string bytes;
};

size_t bytes_of(const Tensor& x) { return static_cast<size_t>(x.numel()) * size_of(x.dtype()); }

Message info_message(const ValueInfoProto& info) {
  Message shape, type;
  for (const Dimension& each : *info.shape) {
    Message size;
    if (each.size >= 0) size.add(1, each.size);
    if (!each.name.empty()) size.add(2, each.name);
    shape.add(1, size);
  }
  type.add(1, Message().add(1, info.type).add(2, shape));
  return Message().add(1, info.name).add(2, type);
}

struct Writer {
  Message tensor_message(const TensorProto& tensor) {
    Message out;
    for (const int64_t size : tensor.value.shape()) out.add(1, size);
    out.add(2, code_of(tensor.value.dtype())).add(8, tensor.name);
    if (!tensor.doc.empty()) out.add(12, tensor.doc);
    const Tensor packed = contiguous(tensor.value.detach().to(cpu));
    const std::string_view elements(exposed_layout("onnx::save", packed).as<char>(),
                                    bytes_of(packed));
    if (data_name.empty() || elements.size() < 1024) return out.add(9, elements);
    out.add_note(13, "location", data_name);
    out.add_note(13, "offset", join(data.size()));
    out.add_note(13, "length", join(elements.size()));
    data += elements;
    return out.add(14, 1);
  }

  Message attribute_message(const AttributeProto& attribute) {
    Message out;
    out.add(1, attribute.name).add(20, static_cast<int64_t>(attribute.type));
    for (const double each : attribute.reals) out.add_float(2, each);
    for (const int64_t each : attribute.integers)
      out.add(attribute.type == AttributeProto::Type::integer ? 3 : 8, each);
    for (const std::string& each : attribute.texts) out.add(4, each);
    if (attribute.tensor.defined()) out.add(5, tensor_message({"", attribute.tensor}));
    if (attribute.graph) out.add(6, graph_message(*attribute.graph));
    return out;
  }

  Message graph_message(const GraphProto& graph) {
    Message out;
    for (const NodeProto& node : graph.nodes) {
      Message fields;
      for (const std::string& name : node.inputs) fields.add(1, name);
      for (const std::string& name : node.outputs) fields.add(2, name);
      fields.add(4, node.op);
      for (const AttributeProto& each : node.attributes) fields.add(5, attribute_message(each));
      out.add(1, fields);
    }
    out.add(2, "graph");
    for (const TensorProto& each : graph.initializers) out.add(5, tensor_message(each));
    for (const ValueInfoProto& each : graph.inputs) out.add(11, info_message(each));
    for (const ValueInfoProto& each : graph.outputs) out.add(12, info_message(each));
    return out;
  }

  std::string data_name;  // empty if there is no external data
  std::string data;
};

}  // namespace

void write_model(const std::filesystem::path& path, const ModelProto& model) {
  size_t weights = 0;
  for (const TensorProto& each : model.graph.initializers) weights += bytes_of(each.value);
  Writer writer;
  if (weights > largest_message / 2) writer.data_name = utf8_of(path.filename()) + ".data";
  Message out;
  out.add(1, ir_version).add(2, model.producer).add(7, writer.graph_message(model.graph));
  out.add(8, Message().add(1, "").add(2, model.opset));
  for (const auto& [key, value] : model.notes) out.add_note(14, key, value);
  if (out.bytes.size() > largest_message) fail("onnx::save", "the graph takes over 2 GiB");
  if (!writer.data.empty()) save_bytes(path.parent_path() / writer.data_name, writer.data);
  save_bytes(path, out.bytes);
}

}  // namespace reel::detail::onnx
