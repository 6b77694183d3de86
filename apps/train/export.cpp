// reel-train export.
#include <iostream>

#include "pretrained.h"
#include "run_folder.h"

namespace train {

using namespace reel;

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
  const auto whole = [&](const Tensor& raw) {
    return encoding.decoded(net(encoding.inputs(raw, f32))).to(f32);
  };
  const Tensor blank = zeros(encoding.sample_shape);
  onnx::save(settings.out, whole, {stack({blank, blank})}, options);
  std::cerr << "Wrote " << settings.out.string() << ": input0 takes f32 samples of shape "
            << blank.shape() << ", and output0 gives "
            << (encoding.has_classes() ? "a logit for each class" : "the target") << '\n';
  return 0;
}

}  // namespace train
