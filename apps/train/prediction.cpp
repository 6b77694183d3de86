// reel-train predict.
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <iomanip>
#include <iostream>
#include <regex>

#include "run_folder.h"

namespace train {
namespace {

using namespace reel;
using Cells = std::vector<std::string>;

bool is_signed_number(std::string_view cell) {
  if (cell.size() < 2 || cell.find_first_of("+-") != 0 || cell.find_first_of("0123456789.", 1) != 1)
    return false;
  double value = 0;
  return std::from_chars(cell.data() + 1, cell.data() + cell.size(), value).ptr ==
         cell.data() + cell.size();
}

/// A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text.
std::string csv_cell(std::string cell) {
  if (!is_signed_number(cell) && cell.find_first_of("=+-@\t\r") == 0) cell.insert(0, "'");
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
  std::optional<data::TextTable> table = {};
  std::vector<fs::path> images = {};
};

Samples images_for(const Encoding& encoding, const std::vector<std::string>& given) {
  std::vector<fs::path> files;
  for (const fs::path each : given) {
    const std::vector<fs::path> more =
        fs::is_directory(each) ? data::image_files(each) : std::vector{each};
    if (more.empty()) fail(each, " holds no PNG or JPEG file");
    files.insert(files.end(), more.begin(), more.end());
  }
  return {data::read_images(files, image_options_for(encoding.sample_shape)), {}, files};
}

Samples samples_for(const Checkpoint& saved, const Settings& settings) {
  const Encoding& encoding = saved.encoding;
  const fs::path file = settings.files[0];
  if (!is_table(file) && !settings.keys.empty())
    fail("--key names a table's column, and ", file, " is no table");
  if (is_image(file) || fs::is_directory(file)) return images_for(encoding, settings.files);
  if (settings.files.size() > 1) fail("only images may be several files, and ", file, " is none");
  if (!is_table(file)) {
    const Tensor x = load_samples(file);
    encoding.require_samples(x, file);
    return {x};
  }
  if (!encoding.table)
    fail("the model was trained on arrays, so it needs images, or a .npy, .npz or IDX file, got ",
         file);
  const data::TextTable table = later_table(file, saved.recipe, encoding, settings);
  const Tensor x = encoding.table->values(table);
  const std::vector<bool> has_gaps = any(isnan(x), 1).to_vector<bool>();
  int64_t filled = 0;
  for (int64_t row = 0; row < table.size(); ++row)
    filled += has_gaps[row] && !table.is_empty(row) ? 1 : 0;
  if (filled > 0)
    std::cerr << "Missing values were filled in, in " << filled << " of " << table.size()
              << " rows\n";
  return {x, table};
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
std::vector<Cells> cells_for(const Encoding& encoding, const Tensor& outputs) {
  std::vector<Cells> lines;
  Cells cells;
  if (encoding.has_classes()) {
    for (const std::string& name : encoding.class_names) cells.push_back(csv_cell(name));
    const auto [chances, classes] = max(softmax(outputs, 1).to(cpu), 1);
    for (int64_t row = 0; row < classes.numel(); ++row) {
      lines.push_back(
          {cells[classes[row].item<size_t>()], text(std::setprecision(9), chances[row].item())});
    }
    return lines;
  }
  for (const std::vector<double>& row : outputs.to_nested<double, 2>()) {
    cells.clear();
    for (const double value : row) cells.push_back(csv_cell(value));
    lines.push_back(cells);
  }
  return lines;
}

std::string predictions(const Checkpoint& saved, const Settings& settings) {
  const Encoding& encoding = saved.encoding;
  const nn::Sequential net = saved.trained_network(settings.where());
  const NoGrad no_grad;
  const DType dtype = net.parameters()[0].dtype();
  const auto [x, table, images] = samples_for(saved, settings);
  const Cells names = column_names(encoding);
  std::vector<size_t> keys;
  Cells header = images.empty() ? Cells() : Cells{"file"};
  for (const std::string& key : settings.keys)
    header.push_back(csv_cell(table->names()[keys.emplace_back(table->column(key))]));
  header.insert(header.end(), names.begin(), names.end());
  std::string lines = csv_line(header);
  int64_t done = 0;
  for (const Tensor& raw : split(x, 1024)) {
    const Tensor inputs = encoding.inputs(raw.to(settings.where()), dtype);
    const Tensor outputs = encoding.decoded(net(inputs));
    // The inputs count too, as a layer such as Tanh makes an infinity look like any large number.
    // A NaN is a missing value in a table alone.
    const std::vector<bool> has_inputs = finite_rows(where(isnan(inputs), 0, inputs)),
                            has_outputs = finite_rows(outputs),
                            has_numbers = table ? has_inputs : finite_rows(raw);
    for (size_t k = 0; Cells & cells : cells_for(encoding, outputs)) {
      const bool is_empty = table && table->is_empty(done);
      if (!is_empty && !(has_numbers[k] && has_inputs[k] && has_outputs[k])) {
        fail(settings.files[0], ": row ", done + 1, " of the data, counted from 1, ",
             table || has_numbers[k] ? text("holds values too large for this model in ", dtype)
                                     : "holds a NaN or an infinity",
             "; correct it, or drop it");
      }
      if (is_empty) cells = Cells(names.size());
      for (auto place = cells.begin(); const size_t key : keys)
        place = cells.insert(place, csv_cell(std::string(table->cell(done, key)))) + 1;
      if (!images.empty()) cells.insert(cells.begin(), csv_cell(images[done].string()));
      lines += csv_line(cells);
      ++k;
      ++done;
    }
  }
  return lines;
}

}  // namespace

int run_prediction(const Settings& settings) {
  require_free(settings);
  const Checkpoint saved = Checkpoint::read(settings.checkpoint);
  const std::string table = predictions(saved, settings);
  if (!settings.out.empty()) {
    save_bytes(settings.out, table);
  } else if (isatty(STDOUT_FILENO)) {
    std::cout << plain(table);
  } else if (std::fwrite(table.data(), 1, table.size(), stdout) < table.size()) {
    fail("cannot write to standard output: ", std::strerror(errno));
  }
  return 0;
}

}  // namespace train
