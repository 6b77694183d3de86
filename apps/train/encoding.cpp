#include "encoding.h"

namespace train {
namespace {

using namespace reel;

Tensor standardized(const Tensor& raw, const StateDict& scaling, const std::string& prefix) {
  const Tensor shift = scaling.at(prefix + "shift").to(raw.device());
  return (raw.to(shift.dtype()) - shift) / scaling.at(prefix + "scale").to(raw.device());
}

}  // namespace

int64_t Encoding::outputs() const {
  return has_classes() ? std::ssize(class_names) : scaling.at("target_shift").numel();
}

Shape Encoding::input_shape() const {
  return table && !passes_values ? Shape(table->width()) : Shape(sample_shape);
}

Tensor Encoding::inputs(const Tensor& raw, DType dtype) const {
  return (table && !passes_values ? table->inputs(raw) : standardized(raw, scaling, "input_"))
      .to(keeps_f64 ? f64 : dtype);
}

Tensor Encoding::inputs_in_pieces(const Tensor& raw, DType dtype) const {
  Tensors pieces = split(raw, 4096);
  for (Tensor& piece : pieces) piece = inputs(piece, dtype);
  return cat(pieces);
}

bool Encoding::inputs_fit_in_memory(int64_t rows) const {
  constexpr int64_t most_inputs = int64_t{1} << 27;
  return rows * table->width() <= most_inputs;
}

Tensor Encoding::targets(const Tensor& raw, DType dtype) const {
  return has_classes() ? raw : standardized(raw, scaling, "target_").to(dtype);
}

Tensor Encoding::decoded(const Tensor& outputs) const {
  if (has_classes()) return outputs.to(cpu);
  return outputs.to(cpu) * scaling.at("target_scale") + scaling.at("target_shift");
}

Tensor Encoding::applied(const nn::Sequential& net, const Tensor& raw) const {
  const NoGrad no_grad;
  const Variable weight = net.parameters()[0];
  Tensors parts;
  for (const Tensor& rows : split(raw, 256))
    parts.push_back(decoded(net(inputs(rows.to(weight.device()), weight.dtype()))));
  return cat(parts);
}

void Encoding::require_samples(const Tensor& raw, const fs::path& file) const {
  if (raw[0].shape() != Shape(sample_shape))
    fail("the model takes samples of shape ", Shape(sample_shape), ", and ", file, " has ",
         raw[0].shape());
}

}  // namespace train
