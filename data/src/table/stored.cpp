// A TableEncoder as JSON, and in a run of reel-train.
#include <reel/files.h>
#include <reel/ops.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "table/encoding.h"

namespace reel::data {
namespace {

using namespace detail;
using nlohmann::json;
using Words = std::span<const char* const>;

constexpr int version = 1;
constexpr const char* kinds[] = {"left_out", "number", "boolean", "date", "category"};
constexpr const char* orders[] = {"unknown", "day_first", "month_first"};
constexpr const char* forms[] = {"value", "logarithm", "wave", "is_missing", "equals"};

// Each of these stands once, as the library's size is limited.

[[gnu::noinline]] void put(json& object, const char* key, json value) {
  object[key] = std::move(value);
}

template <class T>
[[gnu::noinline]] T field(const json& object, const char* key) {
  return object.at(key).get<T>();
}

uint8_t choice(const json& object, const char* key, Words words) {
  const auto found = std::ranges::find(words, field<std::string>(object, key));
  if (found == words.end()) throw Error(join("it has an unknown ", key));
  return static_cast<uint8_t>(found - words.begin());
}

Encoding parsed(const json& all) {
  if (field<double>(all, "version") != version) throw Error("it is of a later version");
  Encoding encoding{.target = field<std::string>(all, "target"),
                    .classes = field<std::vector<std::string>>(all, "classes"),
                    .refuses_gaps = field<bool>(all, "refuses_gaps")};
  for (const json& each : all.at("columns")) {
    EncodedColumn& column = encoding.columns.emplace_back();
    column.report.name = field<std::string>(each, "name");
    column.report.kind = static_cast<ColumnKind>(choice(each, "kind", kinds));
    column.report.treatment = field<std::string>(each, "treatment");
    column.categories = field<std::vector<std::string>>(each, "categories");
    column.date_order = static_cast<DateOrder>(choice(each, "date_order", orders));
    column.takes_any_text = field<bool>(each, "takes_any_text");
  }
  std::vector<ColumnReport*> sources;
  for (EncodedColumn& column : encoding.columns) {
    if (column.report.kind != ColumnKind::left_out) sources.push_back(&column.report);
  }
  Reading shifts, scales;
  for (const json& each : all.at("inputs")) {
    const auto source = field<double>(each, "source");
    if (!(source >= 0 && source < static_cast<double>(sources.size())))
      throw Error("an input has no column");
    encoding.features.push_back({static_cast<Feature::Form>(choice(each, "form", forms)),
                                 static_cast<size_t>(source), field<double>(each, "fill"),
                                 field<double>(each, "centre"), field<double>(each, "spread")});
    ++sources[encoding.features.back().source]->inputs;
    shifts.push_back(field<double>(each, "shift"));
    scales.push_back(field<double>(each, "scale"));
  }
  if (shifts.empty()) throw Error("it has no inputs");
  encoding.shift = tensor(shifts);
  encoding.scale = tensor(scales);
  return encoding;
}

/// A run of format version 1 standardizes plain numbers.
Encoding of_first_format(Metadata& texts, const StateDict& tensors) {
  Encoding encoding{.shift = tensors.at("scaling.input_shift"),
                    .scale = tensors.at("scaling.input_scale"),
                    .target = field<std::string>(json::parse(texts["recipe"]), "target"),
                    .classes = json::parse(texts["class_names"]).get<std::vector<std::string>>(),
                    .refuses_gaps = true};
  for (const std::string& name :
       json::parse(texts["feature_names"]).get<std::vector<std::string>>()) {
    encoding.features.push_back({Feature::Form::value, encoding.columns.size()});
    encoding.columns.push_back({{name, ColumnKind::number, 1, "number"}});
  }
  const Shape shape{encoding.features.size()};
  if (encoding.shift.shape() != shape || encoding.scale.shape() != shape)
    throw Error("its scaling does not fit its columns");
  return encoding;
}

}  // namespace

std::string TableEncoder::to_json() const {
  json all, columns = json::array(), inputs = json::array();
  for (const EncodedColumn& column : encoding_->columns) {
    json& each = columns.emplace_back();
    put(each, "name", column.report.name);
    put(each, "kind", kinds[static_cast<size_t>(column.report.kind)]);
    put(each, "treatment", column.report.treatment);
    put(each, "categories", column.categories);
    put(each, "date_order", orders[static_cast<size_t>(column.date_order)]);
    put(each, "takes_any_text", column.takes_any_text);
  }
  const Reading shifts = shift().to_vector<double>(), scales = scale().to_vector<double>();
  for (size_t k = 0; const Feature& feature : encoding_->features) {
    json& each = inputs.emplace_back();
    put(each, "form", forms[static_cast<size_t>(feature.form)]);
    put(each, "source", feature.source);
    for (const auto& [key, value] : {std::pair("fill", feature.fill),
                                     {"centre", feature.centre},
                                     {"spread", feature.spread},
                                     {"shift", shifts[k]},
                                     {"scale", scales[k]}})
      put(each, key, value);
    ++k;
  }
  put(all, "version", version);
  put(all, "target", target_name());
  put(all, "classes", class_names());
  put(all, "refuses_gaps", encoding_->refuses_gaps);
  put(all, "columns", std::move(columns));
  put(all, "inputs", std::move(inputs));
  try {
    return all.dump();
  } catch (const json::type_error&) {
    fail("TableEncoder",
         "a column's name, a category or a class is not UTF-8; save the table as CSV in UTF-8");
  }
}

TableEncoder TableEncoder::from_json(const std::string& text) {
  try {
    return Encoding::encoder_of(parsed(json::parse(text)));
  } catch (const std::exception& error) {
    fail("TableEncoder", "the JSON is no encoder: ", error.what());
  }
}

TableEncoder load_encoder(const std::filesystem::path& run) {
  std::error_code ignored;
  const std::filesystem::path file =
      std::filesystem::is_directory(run, ignored) ? run / "checkpoint.safetensors" : run;
  Metadata texts = load_metadata(file);
  if (texts.contains("table")) return TableEncoder::from_json(texts["table"]);
  if (texts["format"] != "reel-train" || texts["feature_names"] == "[]")
    fail("load_encoder", file.string(), " is no run of reel-train on a table");
  try {
    return Encoding::encoder_of(of_first_format(texts, load(file)));
  } catch (const std::exception& error) {
    fail("load_encoder", file.string(), " is damaged: ", error.what());
  }
}

}  // namespace reel::data
