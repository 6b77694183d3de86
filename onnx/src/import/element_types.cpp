// reel holds an integer of a type that it lacks in a wider dtype. Some operators need the file's
// own type, to saturate or to flip bits, so the linker follows it from node to node.
#include "import/operator.h"

namespace reel::detail::onnx {

int64_t element_type_of(const Operation& operation, const std::vector<int64_t>& types, size_t k) {
  const auto of_input = [&](size_t input) {
    return input < operation.inputs.size() ? types[operation.inputs[input]] : 0;
  };
  const auto of_attribute = [&](const char* name, int64_t otherwise) {
    const AttributeProto* found = find_attribute(operation.attributes, name);
    if (found && found->tensor.defined()) return found->element_type;
    return found && found->integers.size() == 1 && found->integers[0] != 0 ? found->integers[0]
                                                                           : otherwise;
  };
  const auto is_among = [&](const char* names) {
    return place_among(names, name_of(*operation.op)).has_value();
  };
  if (!operation.subgraphs.empty()) {
    const Slots& outputs = operation.subgraphs[0].outputs;
    const size_t place = operation.is("Loop") ? k + 1 : k;
    return place < outputs.size() ? types[outputs[place]] : 0;
  }
  if (operation.is("Cast")) return of_attribute("to", 0);
  if (operation.is("ConstantOfShape")) return of_attribute("value", 0);
  if (operation.is("EyeLike")) return of_attribute("dtype", of_input(0));
  if (operation.is("QuantizeLinear")) return of_attribute("output_dtype", of_input(2));
  if (is_among("CastLike Where SequenceInsert")) return of_input(1);
  if (operation.is("OneHot")) return of_input(2);
  if (is_among("QLinearMatMul QLinearConv")) return of_input(7);
  if (is_among("MatMulInteger ConvInteger")) return code_of(i32);
  if (operation.is("DynamicQuantizeLinear")) return k == 1 ? 0 : code_of(u8);
  if (is_among("Shape Size ArgMax ArgMin NonZero SequenceLength")) return code_of(i64);
  if (is_among("Equal Less LessOrEqual Greater GreaterOrEqual DequantizeLinear")) return 0;
  return k == 0 || operation.is("Split") ? of_input(0) : 0;
}

}  // namespace reel::detail::onnx
