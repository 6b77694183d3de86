// reel-train predict.
#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <iomanip>
#include <regex>

#include "model.h"
#include "run_folder.h"

namespace train {
namespace {

using namespace reel;

/// A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text.
std::string csv_cell(std::string cell) {
  const bool is_negative_number = cell.starts_with('-') && Json::accept(cell);
  if (!is_negative_number && cell.find_first_of("=+-@\t\r") == 0) cell.insert(0, "'");
  if (cell.find_first_of(",;\t\"\r\n") == std::string::npos) return cell;
  return '"' + std::regex_replace(cell, std::regex("\""), "\"\"") + '"';
}

/// The fewest digits that read back as the same number, with an exponent only if it is extreme.
std::string csv_cell(double value) {
  const bool is_plain = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e16);
  char digits[32];
  return {digits, std::to_chars(digits, std::end(digits), value,
                                is_plain ? std::chars_format::fixed : std::chars_format::scientific)
                      .ptr};
}

struct Samples {
  Tensor x;
  std::vector<bool> is_empty;  // for each one: a row of the table such as ",,"
};

Samples samples_for(const Encoding& encoding, const Settings& settings) {
  const fs::path file = settings.recipe.data;
  if (is_table(file) && encoding.feature_names.empty()) {
    fail("the model was trained on arrays, so it needs a .npy, .npz or IDX file, got ", file);
  }
  const Tensor x = is_table(file) ? data::read_csv(file, {.dtype = f64,
                                                          .features = encoding.feature_names,
                                                          .decimal_mark = settings.decimal_mark,
                                                          .keep_empty_rows = true})
                                        .features
                                  : load_samples(file);
  if (x[0].shape() != Shape(encoding.sample_shape)) {
    fail("the model takes samples of shape ", Shape(encoding.sample_shape), ", and ", file, " has ",
         x[0].shape());
  }
  if (!is_table(file)) return {x, std::vector<bool>(x.size(0))};
  return {where(isnan(x), 0, x), any(isnan(x), 1).to_vector<bool>()};
}

std::vector<bool> finite_rows(const Tensor& x) {
  return all(isfinite(flatten(x, 1)), 1).to_vector<bool>();
}

std::vector<std::string> column_names(const Encoding& encoding) {
  std::vector<std::string> names{"prediction"};
  if (encoding.has_classes()) names.emplace_back("probability");
  for (int64_t k = 2; !encoding.has_classes() && k <= encoding.outputs(); ++k)
    names.push_back(text("prediction_", k));
  return names;
}

/// One empty cell alone is quoted, since readers pass over a blank line.
std::string csv_line(const std::vector<std::string>& cells) {
  std::string line = cells[0];
  for (size_t k = 1; k < cells.size(); ++k) line += "," + cells[k];
  return line.empty() ? "\"\"\n" : line + "\n";
}

/// `outputs` are logits, or a regression's values in the target's units.
std::vector<std::string> lines_for(const Encoding& encoding, const Tensor& outputs) {
  std::vector<std::string> lines, cells;
  if (encoding.has_classes()) {
    for (const std::string& name : encoding.class_names) cells.push_back(csv_cell(name));
    const auto [chances, classes] = max(softmax(outputs, 1).to(cpu), 1);
    for (int64_t row = 0; row < classes.numel(); ++row) {
      lines.push_back(csv_line(
          {cells[classes[row].item<size_t>()], text(std::setprecision(9), chances[row].item())}));
    }
    return lines;
  }
  for (const std::vector<double>& row : outputs.to_nested<double, 2>()) {
    cells.clear();
    for (const double value : row) cells.push_back(csv_cell(value));
    lines.push_back(csv_line(cells));
  }
  return lines;
}

std::string predictions(const nn::Sequential& net, DType dtype, const Encoding& encoding,
                        const Settings& settings) {
  const NoGrad no_grad;
  const Samples samples = samples_for(encoding, settings);
  const std::vector<std::string> names = column_names(encoding);
  const std::string empty_line = csv_line(std::vector<std::string>(names.size()));
  std::string table = csv_line(names);
  size_t done = 0;
  for (const Tensor& raw : split(samples.x, 1024)) {
    const Tensor inputs = encoding.inputs(raw.to(settings.where()), dtype);
    const Tensor outputs = encoding.has_classes() ? net(inputs) : encoding.decoded(net(inputs));
    // The inputs count too, as a layer such as Tanh makes an infinity look like any large number.
    const std::vector<bool> has_inputs = finite_rows(inputs), has_outputs = finite_rows(outputs);
    const std::vector<std::string> lines = lines_for(encoding, outputs);
    for (size_t k = 0; k < lines.size(); ++k, ++done) {
      if (!samples.is_empty[done] && !(has_inputs[k] && has_outputs[k])) {
        fail(settings.recipe.data, ": row ", done + 1, " of the data, counted from 1, ",
             finite_rows(raw)[k] ? text("holds values too large for this model in ", dtype)
                                 : "holds a NaN or an infinity",
             "; correct it, or drop it");
      }
      table += samples.is_empty[done] ? empty_line : lines[k];
    }
  }
  return table;
}

/// Writing to a pipe, a device or the standard output replaces nothing.
bool would_replace(const fs::path& out) {
  std::error_code ignored;
  return fs::is_regular_file(out) && !fs::equivalent(out, "/dev/stdout", ignored) &&
         !fs::equivalent(out, "/dev/stderr", ignored);
}

}  // namespace

int run_prediction(const Settings& settings) {
  if (would_replace(settings.out) && !settings.overwrite)
    fail(settings.out, " exists; pass --overwrite or another --out");
  const Checkpoint saved = Checkpoint::read(settings.checkpoint);
  const Encoding& encoding = saved.encoding;
  const DType dtype = saved.recipe.dtype == "f64" ? f64 : f32;
  nn::Sequential net = build_model(saved.layers, encoding);
  net.to(dtype);
  net.to(settings.where());
  net.load_state_dict(saved.model);
  net.eval();

  const std::string table = predictions(net, dtype, encoding, settings);
  if (!settings.out.empty()) {
    save_bytes(settings.out, table);
  } else if (std::fwrite(table.data(), 1, table.size(), stdout) < table.size()) {
    fail("cannot write to standard output: ", std::strerror(errno));
  }
  return 0;
}

}  // namespace train
