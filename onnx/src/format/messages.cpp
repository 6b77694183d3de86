#include "format/messages.h"

#include <algorithm>

namespace reel::detail::onnx {

void refuse_with(Printables cause) { throw Error(joined_text(cause)); }

AttributeProto::AttributeProto(const char* key, double value)
    : name(key), type(Type::real), reals{value} {}
AttributeProto::AttributeProto(const char* key, int64_t value)
    : name(key), type(Type::integer), integers{value} {}
AttributeProto::AttributeProto(const char* key, const char* value)
    : name(key), type(Type::text), texts{value} {}
AttributeProto::AttributeProto(const char* key, Tensor value)
    : name(key), type(Type::tensor), tensor(std::move(value)) {}
AttributeProto::AttributeProto(const char* key, GraphProto value)
    : name(key), type(Type::graph), graph(std::make_shared<GraphProto>(std::move(value))) {}
AttributeProto::AttributeProto(const char* key, Integers value)
    : name(key), type(Type::integers), integers(std::move(value)) {}
AttributeProto::AttributeProto(const AttributeProto& other) = default;
AttributeProto& AttributeProto::operator=(const AttributeProto& other) = default;
AttributeProto::~AttributeProto() = default;

const AttributeProto* find_attribute(const AttributeList& list, std::string_view name) {
  const auto found = std::ranges::find(list, name, &AttributeProto::name);
  return found == list.end() ? nullptr : &*found;
}

}  // namespace reel::detail::onnx
