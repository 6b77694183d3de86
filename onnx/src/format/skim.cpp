// Reads a model's file without the elements of its large tensors. The parser then reads each of
// those straight into its tensor, so that no weight is in memory twice.
#include <protozero/pbf_writer.hpp>

#include "format/structure.h"

namespace reel::detail::onnx {
namespace {

/// A smaller message is copied whole.
constexpr uint64_t least_skimmed = 16384;

class Skimmer {
 public:
  explicit Skimmer(FileSource& file) : file_(file) {}

  /// The next `size` bytes, which are such a message.
  std::string skim(Part part, uint64_t size, int depth) {
    if (part == Part::graph && ++depth > deepest_nesting) refuse_nesting();
    std::string message;
    for (const size_t end = file_.remaining() - size; file_.remaining() > end;) {
      if (++count_ > most_entries) refuse_entries();
      const uint64_t key = varint(end);
      const auto tag = static_cast<uint32_t>(key >> 3);
      const auto wire = static_cast<protozero::pbf_wire_type>(key & 7);
      if (wire != protozero::pbf_wire_type::length_delimited) {
        protozero::add_varint_to_buffer(&message, key);
        copy_number(message, wire, end);
        continue;
      }
      const uint64_t length = varint(end);
      require(length, end);
      const std::optional<Part> inner = nested_part(part, tag);
      const bool holds_elements = part == Part::tensor && (tag == 4 || tag == 9 || tag == 10);
      if (length >= least_skimmed && holds_elements) {
        protozero::pbf_writer writer(message);
        writer.add_uint64(skipped_from_field, file_.remaining());
        writer.add_uint64(skipped_length_field, length);
        file_.skip("a tensor", length);
        continue;
      }
      const std::string field = length >= least_skimmed && inner
                                    ? skim(*inner, length, depth)
                                    : file_.read_text("a field", length);
      protozero::add_varint_to_buffer(&message, key);
      protozero::add_varint_to_buffer(&message, field.size());
      message += field;
    }
    return message;
  }

 private:
  void require(uint64_t count, size_t end) const {
    if (count > file_.remaining() - end) throw protozero::end_of_buffer_exception();
  }

  uint64_t varint(size_t end) {
    std::string bytes;
    do {
      require(1, end);
      bytes += file_.read_text("a number", 1);
    } while ((bytes.back() & 0x80) != 0 && bytes.size() < protozero::max_varint_length);
    const char* first = bytes.data();
    return protozero::decode_varint(&first, first + bytes.size());
  }

  void copy_number(std::string& message, protozero::pbf_wire_type wire, size_t end) {
    using enum protozero::pbf_wire_type;
    if (wire == varint) return protozero::add_varint_to_buffer(&message, this->varint(end));
    if (wire != fixed32 && wire != fixed64) throw protozero::unknown_pbf_wire_type_exception();
    const size_t bytes = wire == fixed32 ? 4 : 8;
    require(bytes, end);
    message += file_.read_text("a number", bytes);
  }

  FileSource& file_;
  size_t count_ = 0;
};

}  // namespace

std::string skimmed_model(FileSource& file) {
  if (file.remaining() < least_skimmed) return file.read_text("the model", file.remaining());
  return Skimmer(file).skim(Part::model, file.remaining(), 0);
}

}  // namespace reel::detail::onnx
