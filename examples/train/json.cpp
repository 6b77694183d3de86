#include "json.h"

#include <set>

namespace train {

Json parse_json(const std::string& name, const std::string& source) {
  constexpr int deepest = 8;
  constexpr size_t most_keys = 64;  // an ordered object finds a key by going through all
  using Event = Json::parse_event_t;
  std::set<std::string> keys[deepest + 1];
  const auto check = [&](int depth, Event event, const Json& value) {
    const bool opens = event == Event::object_start || event == Event::array_start;
    if (opens && depth == deepest) fail(name, " is nested more than ", deepest, " deep");
    if (event == Event::object_start) keys[depth + 1].clear();
    if (event == Event::key && !keys[depth].insert(value.get<std::string>()).second)
      fail(name, " has the key ", value, " twice in one object");
    if (keys[depth].size() > most_keys) fail(name, " has an object of over ", most_keys, " keys");
    return false;  // keeps nothing: with a callback, the parser is quadratic in what it keeps
  };
  try {
    std::ignore = Json::parse(source, check, true, true);
    return Json::parse(source, nullptr, true, true);
  } catch (const Json::exception& error) {
    fail(name, " is not valid JSON in UTF-8: ", error.what());
  }
}

}  // namespace train
