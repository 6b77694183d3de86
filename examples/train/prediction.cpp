// reel-train predict.
#include <algorithm>
#include <iostream>
#include <regex>

#include "model.h"
#include "run_folder.h"

namespace train {
namespace {

using namespace reel;

/// A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text.
std::string csv_cell(std::string cell) {
  const bool is_number = Json::parse(cell, nullptr, false).is_number();
  if (!is_number && cell.find_first_of("=+-@\t\r") == 0) cell.insert(0, "'");
  if (cell.find_first_of(",;\t\"\r\n") == std::string::npos) return cell;
  return '"' + std::regex_replace(cell, std::regex("\""), "\"\"") + '"';
}

Tensor samples_for(const Encoding& encoding, const fs::path& file) {
  if (is_table(file) && encoding.feature_names.empty()) {
    fail("the model was trained on arrays, so it needs a .npy, .npz or IDX file, got ", file);
  }
  Tensor x = is_table(file)
                 ? data::read_csv(file, {.dtype = f64, .features = encoding.feature_names}).features
                 : load_samples(file);
  if (x[0].shape() != Shape(encoding.sample_shape)) {
    fail("the model takes samples of shape ", Shape(encoding.sample_shape), ", and ", file, " has ",
         x[0].shape());
  }
  return x;
}

std::string lines_for(const Encoding& encoding, const Tensor& outputs) {
  std::ostringstream lines;
  lines.precision(9);
  if (encoding.has_classes()) {
    std::vector<std::string> cells;
    std::ranges::transform(encoding.class_names, std::back_inserter(cells), csv_cell);
    const auto [chances, classes] = max(softmax(outputs, 1).to(cpu), 1);
    for (int64_t row = 0; row < classes.numel(); ++row)
      lines << cells[classes[row].item<size_t>()] << ',' << chances[row].item() << '\n';
  } else {
    for (const std::vector<double>& row : encoding.decoded(outputs).to_nested<double, 2>()) {
      for (const double& value : row) lines << value << (&value == &row.back() ? '\n' : ',');
    }
  }
  return lines.str();
}

}  // namespace

int run_prediction(const Settings& settings) {
  if (fs::exists(settings.out) && !settings.overwrite)
    fail(settings.out, " exists; pass --overwrite or another --out");
  const Checkpoint saved = Checkpoint::read(settings.checkpoint);
  const Encoding& encoding = saved.encoding;
  const DType dtype = saved.recipe.dtype == "f64" ? f64 : f32;
  nn::Sequential net = build_model(saved.layers, encoding);
  net.to(dtype);
  net.to(settings.where());
  net.load_state_dict(saved.model);
  net.eval();

  const NoGrad no_grad;
  std::string table = encoding.has_classes() ? "prediction,probability" : "prediction";
  for (int64_t k = 2; !encoding.has_classes() && k <= encoding.outputs(); ++k)
    table += text(",prediction_", k);
  table += '\n';
  for (const Tensor& x : split(samples_for(encoding, settings.recipe.data), 1024)) {
    table += lines_for(encoding, net(encoding.inputs(x.to(settings.where()), dtype)));
  }
  if (settings.out.empty()) {
    std::cout << table;
  } else {
    replace_file(settings.out, table);
  }
  return 0;
}

}  // namespace train
