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

/// The name of the file, as an identifier of C.
std::string identifier_of(const fs::path& file) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  std::string name = file.stem().string();
  std::ranges::replace_if(name, [&](char c) { return !is_letter(c) && (c < '0' || c > '9'); }, '_');
  return is_letter(name[0]) ? name : "model" + name;
}

SourceOptions source_options(const fs::path& file, const Encoding& encoding) {
  SourceOptions options{.name = identifier_of(file)};
  if (encoding.has_classes()) options.labels["class_name"] = encoding.class_names;
  if (!encoding.table) return options;
  options.labels["column_name"] = encoding.feature_names;
  const Json table = Json::parse(encoding.table->to_json());
  for (const Json& column : table.at("columns")) {
    const std::vector<std::string>& names = encoding.feature_names;
    const auto place = std::ranges::find(names, column.at("name").get<std::string>());
    if (place != names.end() && !column.at("categories").empty())
      options.labels["column" + std::to_string(place - names.begin()) + "_category"] =
          column.at("categories").get<std::vector<std::string>>();
  }
  return options;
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
  const bool is_header =
      std::ranges::count(std::array{".h", ".H", ".hpp"}, settings.out.extension()) > 0;
  if (is_header) {
    save_source(
        settings.out, [&](const Tensor& raw) { return whole(unsqueeze(raw, 0))[0]; }, {blank},
        source_options(settings.out, encoding));
  } else {
    onnx::save(settings.out, whole, {example}, options);
  }
  std::cerr << "Wrote " << settings.out.string() << ": input0 takes " << taken
            << (is_header ? " values of one sample, of shape " : " samples of shape ")
            << blank.shape() << ", and output0 gives "
            << (encoding.has_classes() ? "a logit for each class" : "the target") << '\n';
  return 0;
}

}  // namespace train
