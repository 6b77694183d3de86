// The header is read as a stream of events, and only what is needed is kept. A tree of it would
// take up to 30 times its size, and nlohmann's destructor allocates, so that running out of memory
// would end the process.
#include "io/safetensors_header.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

namespace reel::detail::safetensors {
namespace {

using nlohmann::json;

constexpr int deepest_header = 32;  // the format needs 3

/// The start of a JSON value, as far as the format tells values apart.
struct Value {
  enum class Kind { object, list, text, size, null, other } kind;
  std::string_view text = {};
  int64_t size = 0;
};
using Kind = Value::Kind;

/// A name in a damaged header may be of any length.
std::string_view shortened(std::string_view name) { return name.substr(0, 200); }

/// Checks the syntax and the depth, and tells a subclass of what the header's object holds.
class HeaderParser : public json::json_sax_t {
 public:
  explicit HeaderParser(SizedSource& file) : file_(file) {}

  void parse() {
    const std::string start = file_.read_text("the header's length", 8);
    const uint64_t length = unsigned_from(start.data(), 8, false);
    if (length > longest_header) {
      file_.refuse("is not a safetensors file: it does not start with the length of a header",
                   start.starts_with("PK") ? "; it is a ZIP archive, as torch.save writes"
                                           : ", which is at most 100 MB");
    }
    if (!json::sax_parse(file_.read_text("the header", length), this))
      file_.refuse("has a damaged header: it is no JSON object");
  }

  bool null() final { return begin({Kind::null}); }
  bool boolean(bool /*value*/) final { return begin({Kind::other}); }
  bool number_integer(int64_t /*negative*/) final { return begin({Kind::other}); }
  bool number_unsigned(uint64_t value) final {
    return begin({value <= INT64_MAX ? Kind::size : Kind::other, {}, static_cast<int64_t>(value)});
  }
  bool number_float(double /*value*/, const std::string& /*text*/) final {
    return begin({Kind::other});
  }
  bool string(std::string& text) final { return begin({Kind::text, text}); }
  bool binary(json::binary_t& /*bytes*/) final { return false; }
  bool start_object(size_t /*size*/) final { return begin({Kind::object}) && descend(); }
  bool start_array(size_t /*size*/) final { return begin({Kind::list}) && descend(); }
  bool end_object() final { return ascend(); }
  bool end_array() final { return ascend(); }
  bool key(std::string& text) final {
    if (depth_ <= 2) (depth_ == 1 ? name_ : field_) = text;
    return true;
  }
  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const json::exception& /*error*/) final {
    return false;
  }

 protected:
  /// A member of the header is an entry, a member of that a field, and one of that an element.
  virtual void on_entry(const Value& value) = 0;
  virtual void on_field(const Value& value) = 0;
  virtual void on_element(const Value& /*value*/) {}
  virtual void on_entry_end() {}

  [[nodiscard]] bool is_in_metadata() const { return name_ == metadata_key; }

  SizedSource& file_;
  std::string name_, field_;  // the keys of the present entry and field

 private:
  bool begin(const Value& value) {
    if (depth_ == 1) on_entry(value);
    if (depth_ == 2) on_field(value);
    if (depth_ == 3) on_element(value);
    return depth_ > 0 || value.kind == Kind::object;
  }
  bool descend() {
    if (++depth_ > deepest_header)
      file_.refuse("has a header that is nested more than ", deepest_header, " deep");
    return true;
  }
  bool ascend() {
    if (--depth_ == 1) on_entry_end();
    return true;
  }

  int depth_ = 0;
};

class ItemParser final : public HeaderParser {
 public:
  using HeaderParser::HeaderParser;

  std::vector<Item> items;

 private:
  /// A list of sizes, of which no more are kept than a shape can have.
  struct Sizes {
    std::vector<int64_t> first;
    size_t count = 0;
  };

  [[noreturn]] void refuse_entry(const auto&... lack) const {
    file_.refuse("has a damaged header: \"", shortened(name_), "\" has no ", lack...);
  }

  void require_valid(bool is_valid) const {
    if (!is_valid) refuse_entry("valid dtype, shape and data_offsets");
  }

  void on_entry(const Value& value) override {
    if (!is_in_metadata() && value.kind != Kind::object) refuse_entry("dtype");
    list_ = nullptr;
    dtype_.reset();
    shape_.reset();
    offsets_.reset();
  }

  void on_field(const Value& value) override {
    list_ = nullptr;
    if (is_in_metadata()) return;
    if (field_ == "dtype") {
      require_valid(value.kind == Kind::text);
      dtype_ = shortened(value.text);
    } else if (field_ == "shape" || field_ == "data_offsets") {
      require_valid(value.kind == Kind::list);
      list_ = &(field_ == "shape" ? shape_ : offsets_).emplace(Sizes{});
    }
  }

  void on_element(const Value& value) override {
    if (!list_) return;
    require_valid(value.kind == Kind::size);
    if (++list_->count <= max_rank) list_->first.push_back(value.size);
  }

  void on_entry_end() override {
    if (is_in_metadata()) return;
    if (!dtype_) refuse_entry("dtype");
    if (!shape_) refuse_entry("shape");
    if (!offsets_) refuse_entry("data_offsets");
    require_valid(offsets_->count == 2);
    const auto* type =
        std::ranges::find_if(types, [&](const auto& each) { return each.first == *dtype_; });
    if (type == std::end(types))
      file_.refuse("holds \"", shortened(name_), "\" as ", *dtype_, ", which does not load");
    if (shape_->count > max_rank) {
      file_.refuse("holds \"", shortened(name_), "\" of rank ", shape_->count, "; the limit is ",
                   max_rank);
    }
    items.push_back({name_, type->second, shape_->first, {offsets_->first[0], offsets_->first[1]}});
  }

  std::optional<std::string> dtype_;
  std::optional<Sizes> shape_, offsets_;
  Sizes* list_ = nullptr;  // the one that the present field is
};

class MetadataParser final : public HeaderParser {
 public:
  using HeaderParser::HeaderParser;

  Metadata texts;

 private:
  void require_valid(bool is_valid) const {
    if (!is_valid) file_.refuse("has a damaged header: its metadata must map names to strings");
  }

  void on_entry(const Value& value) override {
    if (is_in_metadata()) require_valid(value.kind == Kind::object || value.kind == Kind::null);
  }

  void on_field(const Value& value) override {
    if (!is_in_metadata()) return;
    require_valid(value.kind == Kind::text);
    texts[field_] = value.text;
  }
};

}  // namespace

std::vector<Item> read_items(SizedSource& file) {
  ItemParser parser(file);
  parser.parse();
  return std::move(parser.items);
}

Metadata read_metadata(SizedSource& file) {
  MetadataParser parser(file);
  parser.parse();
  return std::move(parser.texts);
}

}  // namespace reel::detail::safetensors
