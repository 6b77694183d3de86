// A TableEncoder as JSON, and in a run of reel-train.
#include <reel/files.h>
#include <reel/internal/system.h>
#include <reel/ops.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "encoder/encoding.h"

namespace reel::data {
namespace {

using namespace detail;
using namespace detail::table;
using nlohmann::json;
using Words = std::span<const char* const>;

constexpr const char* kinds[] = {"left_out", "number", "boolean", "date", "category"};
constexpr const char* orders[] = {"unknown", "day_first", "month_first", "year_first",
                                  "time_of_day"};
using Texts = std::vector<std::string>;
constexpr const char* forms[] = {"value", "logarithm", "wave", "is_missing", "equals"};

uint8_t choice(const json& object, const char* key, Words words) {
  const auto found = std::ranges::find(words, object.at(key).get<std::string>());
  if (found == words.end()) throw Error(join("it has an unknown ", key));
  return static_cast<uint8_t>(found - words.begin());
}

/// Gives an encoder the rules of version 1, in which the usual gaps had any letter case.
void make_first_version(Encoding& encoding) {
  encoding.version = 1;
  encoding.gaps.codes.add({"Na", "Nan"});
  for (EncodedColumn& column : encoding.columns) column.date_form.first_year = 1969;
}

Encoding parsed(const json& all) {
  const auto version = all.at("version").get<double>();
  if (version != 1 && version != 2) throw Error("it is of a later version");
  Encoding encoding{.target = all.at("target").get<std::string>(),
                    .classes = all.at("classes").get<Texts>(),
                    .target_unit = all.value("target_unit", "")};
  encoding.gaps.codes.add(all.value("missing", Texts()));
  encoding.gaps.kept.add(all.value("not_missing", Texts()));
  for (const json& each : all.at("columns")) {
    EncodedColumn& column = encoding.columns.emplace_back();
    column.report.name = each.at("name").get<std::string>();
    column.report.kind = static_cast<ColumnKind>(choice(each, "kind", kinds));
    column.report.treatment = each.at("treatment").get<std::string>();
    column.categories = each.at("categories").get<std::vector<std::string>>();
    column.date_form = {
        static_cast<DateForm::Order>(choice(each, "date_order", orders)),
        static_cast<int>(std::clamp(each.value("first_year", 0.0), -100.0, 9999.0))};
    column.unit = each.value("unit", "");
    column.gap_words = each.value("gap_words", std::set<std::string>());
    column.takes_any_text = each.at("takes_any_text").get<bool>();
  }
  if (version == 1) make_first_version(encoding);
  std::vector<ColumnReport*> sources;
  for (EncodedColumn& column : encoding.columns) {
    if (column.report.kind != ColumnKind::left_out) sources.push_back(&column.report);
  }
  NumberColumn shifts, scales;
  for (const json& each : all.at("inputs")) {
    const auto source = each.at("source").get<double>();
    if (!(source >= 0 && source < static_cast<double>(sources.size())))
      throw Error("an input has no column");
    encoding.features.push_back({static_cast<Feature::Form>(choice(each, "form", forms)),
                                 static_cast<size_t>(source), each.at("fill").get<double>(),
                                 each.at("centre").get<double>(), each.at("spread").get<double>()});
    ++sources[encoding.features.back().source]->inputs;
    shifts.push_back(each.at("shift").get<double>());
    // That marks an encoder with no medians, whose shifts are its means.
    if (all.value("refuses_gaps", false)) encoding.features.back().fill = shifts.back();
    scales.push_back(each.at("scale").get<double>());
  }
  if (shifts.empty()) throw Error("it has no inputs");
  encoding.shift = tensor(shifts);
  encoding.scale = tensor(scales);
  return encoding;
}

/// A run of format version 1 standardizes plain numbers. A gap counts as its column's mean.
Encoding of_first_format(Metadata& texts, const StateDict& tensors) {
  Encoding encoding{.shift = tensors.at("scaling.input_shift"),
                    .scale = tensors.at("scaling.input_scale"),
                    .target = json::parse(texts["recipe"]).at("target").get<std::string>(),
                    .classes = json::parse(texts["class_names"]).get<Texts>()};
  for (const std::string& name :
       json::parse(texts["feature_names"]).get<std::vector<std::string>>()) {
    encoding.features.push_back({Feature::Form::value, encoding.columns.size()});
    encoding.columns.push_back({{name, ColumnKind::number, 1, "number"}});
  }
  const Shape shape{encoding.features.size()};
  if (encoding.shift.shape() != shape || encoding.scale.shape() != shape)
    throw Error("its scaling does not fit its columns");
  const NumberColumn means = encoding.shift.to_vector<double>();
  for (size_t k = 0; k < means.size(); ++k) encoding.features[k].fill = means[k];
  make_first_version(encoding);
  return encoding;
}

}  // namespace

std::string TableEncoder::to_json() const {
  json all, columns = json::array(), inputs = json::array();
  for (const EncodedColumn& column : encoding_->columns) {
    json& each = columns.emplace_back();
    each["name"] = column.report.name;
    each["kind"] = kinds[static_cast<size_t>(column.report.kind)];
    each["treatment"] = column.report.treatment;
    each["categories"] = column.categories;
    each["date_order"] = orders[static_cast<size_t>(column.date_form.order)];
    each["first_year"] = column.date_form.first_year;
    each["unit"] = column.unit;
    each["gap_words"] = column.gap_words;
    each["takes_any_text"] = column.takes_any_text;
  }
  const NumberColumn shifts = shift().to_vector<double>(), scales = scale().to_vector<double>();
  for (size_t k = 0; const Feature& feature : encoding_->features) {
    json& each = inputs.emplace_back();
    each["form"] = forms[static_cast<size_t>(feature.form)];
    each["source"] = feature.source;
    for (const auto& [key, value] : {std::pair("fill", feature.fill),
                                     {"centre", feature.centre},
                                     {"spread", feature.spread},
                                     {"shift", shifts[k]},
                                     {"scale", scales[k]}})
      each[key] = value;
    ++k;
  }
  all["version"] = encoding_->version;
  all["target"] = target_name();
  all["classes"] = class_names();
  all["target_unit"] = encoding_->target_unit;
  all["missing"] = encoding_->gaps.codes.cells();
  all["not_missing"] = encoding_->gaps.kept.cells();
  all["columns"] = std::move(columns);
  all["inputs"] = std::move(inputs);
  try {
    return all.dump();
  } catch (const json::type_error&) {
    fail("TableEncoder", "a column's name, a category or a class is not UTF-8");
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
    fail("load_encoder", detail::utf8_of(file), " is no run of reel-train on a table");
  try {
    return Encoding::encoder_of(of_first_format(texts, load(file)));
  } catch (const std::exception& error) {
    fail("load_encoder", detail::utf8_of(file), " is damaged: ", error.what());
  }
}

}  // namespace reel::data
