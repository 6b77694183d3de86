#include "import/operator.h"

#include <reel/internal/observer.h>

namespace reel::detail::onnx {

Results::Results(Tensor only) { tensors.push_back(std::move(only)); }
Results::Results(Tensors several, bool as_sequence)
    : tensors(std::move(several)), are_one_sequence(as_sequence) {}
Results::~Results() = default;

const Value& Invocation::value(size_t k) const {
  return run.values[k < size() ? operation.inputs[k] : no_slot];
}

bool Invocation::has(size_t k) const { return value(k).tensor.defined(); }
bool Invocation::is_known(size_t k) const { return value(k).is_known; }

Tensor Invocation::operator[](size_t k) const {
  if (!has(k)) refuse("input ", k, value(k).sequence ? " is a sequence" : " is missing");
  const Unobserved unobserved(is_known(k) && !is_exporting());
  Tensor x = value(k).tensor;
  if (run.floats && is_floating(x.dtype())) x = x.to(*run.floats);
  return device.is_gpu() && !(x.is_scalar() && is_known(k)) ? x.to(device) : x;
}

Tensor Invocation::optional(size_t k) const { return has(k) ? (*this)[k] : Tensor(); }

Tensors Invocation::all() const {
  Tensors inputs{(*this)[0]};
  for (size_t k = 1; k < size(); ++k) inputs.push_back((*this)[k]);
  return inputs;
}

const Tensors& Invocation::sequence(size_t k) const {
  if (!value(k).sequence) refuse("input ", k, " is no sequence");
  return *value(k).sequence;
}

std::optional<Variable> Invocation::variable(size_t k) const {
  const StoredValue* stored = k < size() ? run.network.stored_in(operation.inputs[k]) : nullptr;
  return stored ? stored->variable : std::nullopt;
}

bool Invocation::wants(size_t output) const {
  return output < operation.outputs.size() && operation.outputs[output] != no_slot;
}

template <class T>
std::vector<T> Invocation::elements(size_t k) const {
  if (!has(k)) return {};
  const Unobserved unobserved(is_known(k));
  const Tensor& x = value(k).tensor;
  if (x.numel() > longest_list)
    refuse("input ", k, " is a list of ", x.numel(), " numbers, and the limit is ", longest_list);
  return x.to_vector<T>();
}

Integers Invocation::integers(size_t k) const { return elements<int64_t>(k); }
std::vector<double> Invocation::reals(size_t k) const { return elements<double>(k); }

double Invocation::number(size_t k, std::optional<double> otherwise) const {
  const std::vector<double> all = reals(k);
  if (all.empty() && otherwise) return *otherwise;
  if (all.size() != 1) refuse("input ", k, " needs one element, got ", all.size());
  return all[0];
}

int64_t Invocation::whole_number(size_t k) const {
  const Integers all = integers(k);
  if (all.size() != 1) refuse("input ", k, " needs one element, got ", all.size());
  return all[0];
}

const AttributeProto* Invocation::attribute(const char* name) const {
  return find_attribute(operation.attributes, name);
}

int64_t Invocation::integer(const char* name, std::optional<int64_t> otherwise) const {
  const AttributeProto* found = attribute(name);
  if (found ? found->integers.size() != 1 : !otherwise) refuse("needs an integer as ", name);
  return found ? found->integers[0] : *otherwise;
}

bool Invocation::flag(const char* name, bool otherwise) const {
  return integer(name, otherwise ? 1 : 0) != 0;
}

double Invocation::real(const char* name, double otherwise) const {
  const AttributeProto* found = attribute(name);
  if (found && found->reals.size() != 1) refuse("needs a float as ", name);
  return found ? found->reals[0] : otherwise;
}

std::string_view Invocation::text(const char* name, const char* otherwise) const {
  const AttributeProto* found = attribute(name);
  if (found && found->texts.size() != 1) refuse("needs a text as ", name);
  return found ? std::string_view(found->texts[0]) : otherwise;
}

size_t Invocation::choice(const char* name, std::string_view choices) const {
  const std::string_view given = text(name, "");
  const std::optional<size_t> place = given.empty() ? 0 : place_among(choices, given);
  if (!place) refuse(name, " must be one of ", choices, ", got \"", given, "\"");
  return *place;
}

Integers Invocation::list(const char* name, size_t k) const {
  const AttributeProto* found = attribute(name);
  return found ? found->integers : integers(k);
}

int Invocation::axis(int rank, int64_t otherwise) const {
  return wrap_axis("axis", integer("axis", otherwise), rank);
}

DType Invocation::dtype(int64_t code) const {
  const MaybeDType found = dtype_of_code(code);
  if (!found) refuse("reel has no ", name_of_code(code));
  return is_floating(*found) ? run.floats.value_or(*found) : *found;
}

std::optional<size_t> place_among(std::string_view words, std::string_view word) {
  for (size_t place = 0, start = 0; start < words.size(); ++place) {
    const size_t end = std::min(words.find(' ', start), words.size());
    if (words.substr(start, end - start) == word) return place;
    start = end + 1;
  }
  return {};
}

std::string_view name_of(const Operator& op) {
  const std::string_view words = op.words;
  return words.substr(0, words.find(' '));
}

bool Operation::is(std::string_view type) const { return name_of(*op) == type; }

const Operator* find_operator(std::string_view name) {
  for (const Operators family :
       {elementwise_operators(), shape_operators(), layer_operators(), indexing_operators(),
        reduction_operators(), window_operators(), resize_operators(), recurrent_operators(),
        control_operators(), quantized_operators(), sequence_operators(), signal_operators(),
        tabular_operators()}) {
    for (const Operator& op : family) {
      if (name_of(op) == name) return &op;
    }
  }
  return nullptr;
}

std::vector<int> wrapped_axes(const Integers& axes, int rank) {
  std::vector<int> wrapped;
  for (const int64_t axis : axes) wrapped.push_back(wrap_axis("axes", axis, rank));
  axis_mask("axes", wrapped, rank);
  return wrapped;
}

Tensor along(const Tensor& vector, int axis, int rank) {
  Shape shape{vector.numel()};
  for (int later = axis + 1; later < rank; ++later) shape.push_back(1);
  return reshape(vector, shape);
}

Tensor sliced(const Tensor& x, int axis, const Slice& range) {
  std::vector<Subscript> subscripts(static_cast<size_t>(axis), slice());
  subscripts.emplace_back(range);
  return x.index(subscripts);
}

Tensor padded(const Tensor& x, int axis, int64_t before, int64_t after, Scalar value) {
  const int64_t size = x.size(axis);
  if (before <= 0 && after <= 0 && before >= -size && after >= -size)
    return before == 0 && after == 0 ? x : narrow(x, axis, -before, size + before + after);
  // A crop may reach past the elements, into the padding at the other end.
  if (std::min(before, after) < -size && std::max(before, after) > 0) {
    const Tensor longer =
        padded(x, axis, std::max<int64_t>(before, 0), std::max<int64_t>(after, 0), value);
    return padded(longer, axis, std::min<int64_t>(before, 0), std::min<int64_t>(after, 0));
  }
  Integers widths(2 * static_cast<size_t>(x.ndim() - axis));
  widths.end()[-2] = before;
  widths.back() = after;
  if (value.dtype == f64 || is_floating(x.dtype())) return pad(x, widths, value.as<double>());
  // A double would round a large integer.
  return where(pad(ones_like(x), widths) == 0, scalar_tensor(value, x.dtype()), pad(x, widths));
}

}  // namespace reel::detail::onnx
