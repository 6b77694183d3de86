#include "json.h"

#include <set>

namespace train {
namespace {

constexpr size_t deepest = 8;
constexpr size_t most_keys = 64;  // an ordered object finds a key by going through all
// nlohmann's destructor allocates, so a tree that memory cannot hold would end the process.
constexpr size_t most_values = 2'000'000;

/// Goes through the text and keeps nothing, so that a tree is built only within the limits.
class LimitCheck final : public Json::json_sax_t {
 public:
  explicit LimitCheck(const std::string& name) : name_(name) {}

  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(int64_t /*value*/) override { return count(); }
  bool number_unsigned(uint64_t /*value*/) override { return count(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return count(); }
  bool string(std::string& /*value*/) override { return count(); }
  bool binary(Json::binary_t& /*value*/) override { return count(); }
  bool start_object(size_t /*size*/) override { return open(); }
  bool start_array(size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& key) override {
    if (!keys_.back().insert(key).second)
      fail(name_, " has the key ", Json(key), " twice in one object");
    if (keys_.back().size() > most_keys) fail(name_, " has an object of over ", most_keys, " keys");
    return true;
  }

  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    constexpr size_t longest_cause = 300;  // it quotes the last token, of any length
    fail(name_,
         " is not valid JSON in UTF-8: ", std::string_view(error.what()).substr(0, longest_cause));
  }

 private:
  bool count() {
    if (++values_ > most_values) fail(name_, " holds over ", most_values, " values");
    return true;
  }
  bool open() {
    if (keys_.size() == deepest) fail(name_, " is nested more than ", deepest, " deep");
    keys_.emplace_back();
    return count();
  }
  bool close() {
    keys_.pop_back();
    return true;
  }

  const std::string& name_;
  std::vector<std::set<std::string>> keys_;  // of each object or list that is open
  size_t values_ = 0;
};

}  // namespace

bool is_recipe_field(const std::string& name) { return nlohmann::json(Recipe()).contains(name); }

Json parse_json(const std::string& name, const std::string& source) {
  LimitCheck check(name);
  Json::sax_parse(source, &check, Json::input_format_t::json, true, true);
  return Json::parse(source, nullptr, true, true);
}

}  // namespace train
