// reel-train export.
#include <iostream>

#include "pretrained.h"
#include "run_folder.h"

namespace train {

using namespace reel;

namespace {

/// f32, unless it would round away over a thousandth of a column's spread, as with timestamps.
DType dtype_for(const StateDict& scaling, const std::string& prefix) {
  if (!scaling.contains(prefix + "shift")) return f32;
  const Tensor rounding = abs(scaling.at(prefix + "shift")) * 0x1p-24;
  return any(rounding > scaling.at(prefix + "scale") / 1000) ? f64 : f32;
}

}  // namespace

int run_export(const Settings& settings) {
  require_free(settings);
  const Checkpoint saved = Checkpoint::read(settings.checkpoint);
  const Encoding& encoding = saved.encoding;
  nn::Sequential net = saved.trained_network(cpu);
  net.to(f32);  // which every runtime has
  onnx::SaveOptions options{.module = &net,
                            .metadata = {{classes_key, Json(encoding.class_names).dump()}}};
  if (saved.onnx.defined()) options.module = &net[0].as<Pretrained>().graph;
  if (encoding.table) {
    options.metadata[table_key] = encoding.table->to_json();
    options.metadata[columns_key] = Json(encoding.feature_names).dump();
  }
  const DType taken = encoding.keeps_f64 ? f64 : dtype_for(encoding.scaling, "input_");
  const Tensor blank = zeros(encoding.sample_shape, taken), example = stack({blank, blank});
  // A pretrained model may undo the scaling of its targets by itself, and then gives f64.
  const bool gives_f64 = net(encoding.inputs(example, f32)).dtype() == f64;
  const DType given = gives_f64 ? f64 : dtype_for(encoding.scaling, "target_");
  const auto whole = [&](const Tensor& raw) {
    return encoding.decoded(net(encoding.inputs(raw, f32))).to(given);
  };
  onnx::save(settings.out, whole, {example}, options);
  std::cerr << "Wrote " << settings.out.string() << ": input0 takes " << taken
            << " samples of shape " << blank.shape() << ", and output0 gives "
            << (encoding.has_classes() ? "a logit for each class" : "the target") << '\n';
  return 0;
}

}  // namespace train
