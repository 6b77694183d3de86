// The messages of onnx.proto, as far as reel reads and writes them.
#pragma once

#include <reel/detail/fail.h>
#include <reel/files.h>
#include <reel/internal/source.h>

#include <memory>
#include <set>

namespace reel::detail::onnx {

using Integers = std::vector<int64_t>;
using Names = std::vector<std::string>;

/// Throws a cause alone. The caller that knows the file or the node puts that before it.
[[noreturn, gnu::cold]] void refuse_with(Printables cause);
template <class... Parts>
[[noreturn, gnu::always_inline]] inline void refuse(const Parts&... parts) {
  refuse_with({parts...});
}

/// The dtype that holds a `TensorProto.DataType`, if any does.
MaybeDType dtype_of_code(int64_t code);
int64_t code_of(DType dtype);
/// For a code that has a dtype.
StoredType stored_type_of(int64_t code);
/// For a message, as in "tensors of STRING".
std::string name_of_code(int64_t code);

struct GraphProto;

/// One number or text is a list of one.
struct AttributeProto {
  enum class Type : uint8_t {
    real = 1,
    integer = 2,
    text = 3,
    tensor = 4,
    graph = 5,
    integers = 7
  };

  AttributeProto() = default;
  AttributeProto(const char* key, double value);
  AttributeProto(const char* key, int64_t value);
  AttributeProto(const char* key, int value) : AttributeProto(key, int64_t{value}) {}
  AttributeProto(const char* key, const char* value);
  AttributeProto(const char* key, Tensor value);
  AttributeProto(const char* key, GraphProto value);
  AttributeProto(const char* key, Integers value);
  // These are not inline, as they are long and every file of the export would compile them.
  AttributeProto(const AttributeProto& other);
  AttributeProto& operator=(const AttributeProto& other);
  ~AttributeProto();

  std::string name;
  std::string reference;  // in a function: the caller's attribute that stands here
  Type type{};            // only for writing
  std::vector<double> reals;
  Integers integers;
  Names texts;
  Tensor tensor;
  int64_t element_type = 0;  // of that tensor in a file
  std::shared_ptr<const GraphProto> graph;
};
using AttributeList = std::vector<AttributeProto>;

const AttributeProto* find_attribute(const AttributeList& list, std::string_view name);

struct NodeProto {
  std::string op;
  Names inputs, outputs;  // an empty name leaves one out
  AttributeList attributes;
  std::string name = {}, domain = {}, overload = {};
};

struct Dimension {
  int64_t size = -1;
  std::string name = {};
};

struct ValueInfoProto {
  std::string name;
  int64_t type = 0;  // of the elements; 0 unless it is a tensor
  std::optional<std::vector<Dimension>> shape = {};
  Metadata notes = {};
  bool holds_tensors = false;  // as a sequence
};

struct TensorProto {
  std::string name;
  Tensor value;  // undefined if reel has no such elements
  std::string doc = {};
  int64_t element_type = 0;  // in a file
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfoProto> inputs, outputs, others;
  Metadata notes;
};

struct FunctionProto {
  NodeProto signature;  // whose attributes are the defaults
  std::vector<NodeProto> nodes;
  int64_t opset = 0;
};

struct ModelProto {
  int64_t opset = 0;  // of the standard operators
  std::string producer;
  GraphProto graph;
  std::vector<FunctionProto> functions;
  Metadata notes;
  std::set<std::string> unsupported;  // the kinds of value that the reader had to leave out
};

/// Protobuf's own limit.
inline constexpr size_t largest_message = (size_t{1} << 31) - 1;
/// Of graphs and function calls inside each other.
inline constexpr int deepest_nesting = 32;

/// It refuses external data.
ModelProto parse_model(std::string_view bytes);
/// External data must lie in `folder` or below it.
ModelProto parse_model(FileSource& file, const std::filesystem::path& folder);
/// Weights that a message has no room for go to a second file, whose name ends in ".data".
void write_model(const std::filesystem::path& path, const ModelProto& model);

}  // namespace reel::detail::onnx
