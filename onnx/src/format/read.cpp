// From bytes to messages. The numbers of the fields are those of onnx.proto.
#include <reel/internal/checks.h>
#include <reel/internal/read_file.h>
#include <reel/internal/system.h>

#include <algorithm>
#include <charconv>
#include <protozero/pbf_reader.hpp>

#include "format/structure.h"

namespace reel::detail::onnx {
namespace {

// NOLINTBEGIN(bugprone-infinite-loop): it misreads a condition that declares its variable
using Wire = protozero::pbf_wire_type;

struct ElementType {
  char name[16];
  StoredType stored;  // of no bytes where reel has no dtype
};
constexpr ElementType element_types[] = {
    {"UNDEFINED", {}},     {"FLOAT", {'f', 4}},  {"UINT8", {'u', 1}},   {"INT8", {'i', 1}},
    {"UINT16", {'u', 2}},  {"INT16", {'i', 2}},  {"INT32", {'i', 4}},   {"INT64", {'i', 8}},
    {"STRING", {}},        {"BOOL", {'b', 1}},   {"FLOAT16", {'f', 2}}, {"DOUBLE", {'f', 8}},
    {"UINT32", {'u', 4}},  {"UINT64", {'u', 8}}, {"COMPLEX64", {}},     {"COMPLEX128", {}},
    {"BFLOAT16", {'h', 2}}};

/// Goes before the parser, so that a small file cannot fill the memory with empty messages.
void count_entries(protozero::pbf_reader fields, Part part, int depth, size_t& count) {
  if (part == Part::graph && ++depth > deepest_nesting) refuse_nesting();
  while (fields.next()) {
    if (fields.wire_type() != Wire::length_delimited) {
      fields.skip();
      continue;
    }
    if (++count > most_entries) refuse_entries();
    const uint32_t tag = fields.tag();
    const protozero::pbf_reader message = fields.get_message();
    if (const auto inner = nested_part(part, tag)) count_entries(message, *inner, depth, count);
  }
}

/// The fields of one message. protozero only asserts that a field has the right wire type.
class Fields {
 public:
  explicit Fields(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  /// The number of the next field, or 0 at the end.
  uint32_t next() {
    if (is_unread_) reader_.skip();
    is_unread_ = reader_.next();
    return is_unread_ ? reader_.tag() : 0;
  }

  int64_t integer() { return as(Wire::varint).get_int64(); }
  std::string_view bytes() {
    const protozero::data_view view = as(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  std::string text() { return std::string(bytes()); }
  Fields message() { return Fields(bytes()); }

  /// A repeated number may come packed, or one by one.
  void add_integers(Integers& list) {
    if (reader_.wire_type() == Wire::varint) return list.push_back(integer());
    const std::string_view packed = bytes();
    for (const char *at = packed.data(), *end = at + packed.size(); at != end;)
      list.push_back(static_cast<int64_t>(protozero::decode_varint(&at, end)));
  }
  void add_fixed(std::string& elements) {
    const Wire wire = reader_.wire_type();
    if (wire != Wire::fixed32 && wire != Wire::fixed64) {
      elements += bytes();
      return;
    }
    const uint64_t bits = wire == Wire::fixed32 ? as(wire).get_fixed32() : as(wire).get_fixed64();
    elements.append(reinterpret_cast<const char*>(&bits), wire == Wire::fixed32 ? 4 : 8);
  }
  void add_note(Metadata& notes) {
    std::string key, value;
    for (Fields entry = message(); const uint32_t field = entry.next();) {
      if (field <= 2) (field == 1 ? key : value) = entry.bytes();
    }
    notes[key] = value;
  }

 private:
  protozero::pbf_reader& as(Wire wire) {
    if (reader_.wire_type() != wire) refuse("field ", reader_.tag(), " has the wrong wire type");
    is_unread_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  bool is_unread_ = false;
};

size_t count_in(const Metadata& place, const char* key, size_t otherwise) {
  const auto found = place.find(key);
  if (found == place.end()) return otherwise;
  const char *first = found->second.data(), *end = first + found->second.size();
  size_t count = 0;
  const auto [stop, error] = std::from_chars(first, end, count);
  if (stop != end || error != std::errc()) refuse("its ", key, " is no count of bytes");
  return count;
}

void read_opset(Fields fields, int64_t& opset) {
  std::string_view domain;
  int64_t version = 0;
  while (const uint32_t field = fields.next()) {
    if (field == 1) domain = fields.bytes();
    if (field == 2) version = fields.integer();
  }
  if (domain.empty() || domain == "ai.onnx") opset = version;
}

void read_tensor_type(Fields fields, ValueInfoProto& info) {
  while (const uint32_t field = fields.next()) {
    if (field == 1) info.type = fields.integer();
    if (field != 2) continue;
    info.shape.emplace();
    for (Fields shape = fields.message(); const uint32_t part = shape.next();) {
      if (part != 1) continue;
      Dimension& dimension = info.shape->emplace_back();
      for (Fields size = shape.message(); const uint32_t form = size.next();) {
        if (form == 1) dimension.size = size.integer();
        if (form == 2) dimension.name = size.bytes();
      }
    }
  }
}

bool has_tensor_elements(Fields sequence) {
  return sequence.next() == 1 && sequence.message().next() == 1;
}

ValueInfoProto read_info(Fields fields) {
  ValueInfoProto info;
  while (const uint32_t field = fields.next()) {
    if (field == 1) info.name = fields.bytes();
    if (field == 4) fields.add_note(info.notes);
    if (field != 2) continue;
    for (Fields type = fields.message(); const uint32_t kind = type.next();) {
      if (kind == 1) read_tensor_type(type.message(), info);
      if (kind == 4) info.holds_tensors = has_tensor_elements(type.message());
    }
  }
  return info;
}

/// Where a tensor's elements may be.
struct Elements {
  std::string_view raw;
  std::string floats;
  Integers integers;  // which hold the bits of half-precision floats too
  Metadata place;
  bool is_external = false;
  uint64_t skipped_from = 0, skipped_length = 0;  // see `skimmed_model`
};

class Parser {
 public:
  /// `file` has the elements that were skipped.
  Parser(std::optional<std::filesystem::path> folder, FileSource* file)
      : folder_(std::move(folder)), file_(file) {}

  ModelProto read_model(std::string_view bytes) {
    size_t count = 0;
    count_entries({bytes.data(), bytes.size()}, Part::model, 0, count);
    bool has_graph = false;
    for (Fields fields(bytes); const uint32_t field = fields.next();) {
      if (field == 2) model_.producer = fields.bytes();
      if (field == 7) model_.graph = read_graph(fields.message());
      if (field == 8) read_opset(fields.message(), model_.opset);
      if (field == 14) fields.add_note(model_.notes);
      if (field == 25) model_.functions.push_back(read_function(fields.message()));
      has_graph = has_graph || field == 7;
    }
    if (!has_graph) refuse("it holds no graph");
    return std::move(model_);
  }

 private:
  GraphProto read_graph(Fields fields) {
    GraphProto graph;
    while (const uint32_t field = fields.next()) {
      if (field == 1) graph.nodes.push_back(read_node(fields.message()));
      if (field == 5) graph.initializers.push_back(read_tensor(fields.message()));
      if (field == 11) graph.inputs.push_back(read_info(fields.message()));
      if (field == 12) graph.outputs.push_back(read_info(fields.message()));
      if (field == 13) graph.others.push_back(read_info(fields.message()));
      if (field == 15) model_.unsupported.insert("sparse tensors");
      if (field == 16) fields.add_note(graph.notes);
    }
    return graph;
  }

  FunctionProto read_function(Fields fields) {
    FunctionProto function;
    NodeProto& signature = function.signature;
    while (const uint32_t field = fields.next()) {
      if (field == 1) signature.op = fields.bytes();
      if (field == 4) signature.inputs.push_back(fields.text());
      if (field == 5) signature.outputs.push_back(fields.text());
      if (field == 7) function.nodes.push_back(read_node(fields.message()));
      if (field == 9) read_opset(fields.message(), function.opset);
      if (field == 10) signature.domain = fields.bytes();
      if (field == 11) signature.attributes.push_back(read_attribute(fields.message()));
      if (field == 13) signature.overload = fields.bytes();
    }
    return function;
  }

  NodeProto read_node(Fields fields) {
    NodeProto node;
    while (const uint32_t field = fields.next()) {
      if (field == 1) node.inputs.push_back(fields.text());
      if (field == 2) node.outputs.push_back(fields.text());
      if (field == 3) node.name = fields.bytes();
      if (field == 4) node.op = fields.bytes();
      if (field == 5) node.attributes.push_back(read_attribute(fields.message()));
      if (field == 7) node.domain = fields.bytes();
      if (field == 8) node.overload = fields.bytes();
    }
    return node;
  }

  AttributeProto read_attribute(Fields fields) {
    AttributeProto attribute;
    std::string floats;
    int64_t type = 0;
    while (const uint32_t field = fields.next()) {
      if (field == 1) attribute.name = fields.bytes();
      if (field == 2 || field == 7) fields.add_fixed(floats);
      if (field == 3 || field == 8) fields.add_integers(attribute.integers);
      if (field == 4 || field == 9) attribute.texts.push_back(fields.text());
      if (field == 5) {
        const TensorProto tensor = read_tensor(fields.message());
        attribute.tensor = tensor.value;
        attribute.element_type = tensor.element_type;
      }
      if (field == 6) attribute.graph = std::make_shared<GraphProto>(read_graph(fields.message()));
      if (field == 20) type = fields.integer();
      if (field == 21) attribute.reference = fields.bytes();
    }
    if (floats.size() % 4 != 0) refuse("attribute \"", attribute.name, "\" has a part of a float");
    if (!floats.empty())
      attribute.reals =
          decode_tensor("floats", floats, floats.size() / 4, {'f', 4}).to_vector<double>();
    // A writer of proto3 leaves a 0 out.
    if (type == 1) attribute.reals.resize(1);
    if (type == 2) attribute.integers.resize(1);
    return attribute;
  }

  TensorProto read_tensor(Fields fields) {
    TensorProto tensor;
    Integers sizes;
    int64_t code = 0;
    Elements elements;
    while (const uint32_t field = fields.next()) {
      if (field == 1) fields.add_integers(sizes);
      if (field == 2) code = fields.integer();
      if (field == 4 || field == 10) fields.add_fixed(elements.floats);
      if (field == 5 || field == 7 || field == 11) fields.add_integers(elements.integers);
      if (field == 8) tensor.name = fields.bytes();
      if (field == 9) elements.raw = fields.bytes();
      if (field == 12) tensor.doc = fields.bytes();
      if (field == 13) fields.add_note(elements.place);
      if (field == 14) elements.is_external = fields.integer() == 1;
      if (field == skipped_from_field && file_) elements.skipped_from = fields.integer();
      if (field == skipped_length_field && file_) elements.skipped_length += fields.integer();
    }
    if (!dtype_of_code(code)) {
      model_.unsupported.insert(name_of_code(code));
      return tensor;
    }
    tensor.element_type = code;
    try {
      tensor.value = decode(elements, sizes, element_types[code].stored);
    } catch (const Error& error) {
      refuse("tensor \"", tensor.name, "\": ", error.what());
    }
    return tensor;
  }

  Tensor decode(Elements& elements, const Shape& shape, StoredType stored) {
    const uint64_t needed = static_cast<uint64_t>(count_of("its shape", shape)) * stored.bytes;
    for (const int64_t& each : elements.integers)
      elements.floats.append(reinterpret_cast<const char*>(&each), stored.bytes);
    const std::string_view bytes = elements.floats.empty() ? elements.raw : elements.floats;
    const uint64_t given = elements.is_external ? count_in(elements.place, "length", needed)
                           : elements.skipped_length > 0 ? elements.skipped_length
                                                         : bytes.size();
    if (given != needed) refuse("shape ", shape, " needs ", needed, " bytes, got ", given);
    if (!elements.is_external && elements.skipped_length > 0) {
      if (!bytes.empty()) refuse("its elements are given in several pieces");
      file_->skip("the way to a tensor", file_->remaining() - elements.skipped_from);
      return file_->read_tensor("a tensor", shape, stored);
    }
    if (!elements.is_external) return decode_tensor("its data", bytes, shape, stored);
    const std::filesystem::path file = external_file(elements.place["location"]);
    Tensor value =
        read_tensor_at("its data", file, count_in(elements.place, "offset", 0), shape, stored);
    // Otherwise many tensors that name the same bytes could take any amount of memory.
    std::error_code ignored;
    taken_[utf8_of(file)] += needed;
    if (taken_[utf8_of(file)] / 4 > std::filesystem::file_size(file, ignored))
      refuse("the tensors in ", utf8_of(file), " take over 4 times its size");
    return value;
  }

  [[nodiscard]] std::filesystem::path external_file(const std::string& location) const {
    if (!folder_) refuse("its data is in another file; load the model by its path");
    std::error_code error;
    const std::filesystem::path folder = std::filesystem::weakly_canonical(*folder_, error);
    // A link is followed before the test.
    std::filesystem::path file = std::filesystem::weakly_canonical(folder / location, error);
    if (error || location.starts_with('/') || location.find('\0') != std::string::npos ||
        std::ranges::mismatch(folder, file).in1 != folder.end())
      refuse("its data must lie in the model's folder or below it, got \"", location, "\"");
    if (!std::filesystem::is_regular_file(file, error))
      refuse("its data should be in ", utf8_of(file), ", which is no file");
    return file;
  }

  std::optional<std::filesystem::path> folder_;
  FileSource* file_;
  ModelProto model_;
  std::map<std::string, size_t> taken_;  // bytes, from each file of external data
};

bool is_listed(int64_t code) { return code >= 0 && code < std::ssize(element_types); }

// NOLINTEND(bugprone-infinite-loop)

ModelProto parsed(size_t bytes, const auto& parse) {
  if (bytes > largest_message) refuse("it has over 2 GiB; store its weights as external data");
  try {
    return parse();
  } catch (const protozero::end_of_buffer_exception&) {
    refuse("it is truncated, or is no ONNX file: a field passes the end of its message");
  } catch (const protozero::exception& error) {
    refuse("it is damaged, or is no ONNX file: ", error.what());
  }
}

}  // namespace

MaybeDType dtype_of_code(int64_t code) {
  if (!is_listed(code) || element_types[code].stored.bytes == 0) return {};
  return dtype_for(element_types[code].stored);
}

StoredType stored_type_of(int64_t code) { return element_types[code].stored; }

int64_t code_of(DType dtype) {
  constexpr int8_t codes[] = {9, 2, 6, 7, 1, 11};
  return codes[static_cast<size_t>(dtype)];
}

std::string name_of_code(int64_t code) {
  return is_listed(code) ? join("tensors of ", element_types[code].name)
                         : join("tensors of element type ", code);
}

ModelProto parse_model(std::string_view bytes) {
  return parsed(bytes.size(), [&] { return Parser({}, nullptr).read_model(bytes); });
}

ModelProto parse_model(FileSource& file, const std::filesystem::path& folder) {
  return parsed(file.remaining(), [&] {
    const std::string bytes = skimmed_model(file);
    file.rewind();
    return Parser(folder, &file).read_model(bytes);
  });
}

}  // namespace reel::detail::onnx
