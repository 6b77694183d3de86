// An event file is a TFRecord file of Event messages. The numbers of the fields are those of
// TensorFlow's event.proto and summary.proto.
#include <reel/internal/checks.h>
#include <reel/internal/system.h>
#include <reel/ops.h>
#include <reel/tensorboard.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstring>
#include <protozero/pbf_writer.hpp>

namespace reel::tensorboard {
namespace {

using detail::fail;
using protozero::pbf_writer;

constexpr const char* op = "tensorboard::Writer";
constexpr uint32_t file_version_field = 3, summary_field = 5, session_log_field = 7;

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// The bytes, and then their CRC-32C (which is not zlib's), rotated and offset as TFRecord has it.
void append_checked(std::string& record, std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82F63B78;
  }
  const uint32_t masked = std::rotr(~crc, 15) + 0xA282EAD8;
  record.append(bytes).append(reinterpret_cast<const char*>(&masked), sizeof masked);
}

/// A Summary of one Value, whose other fields are given.
std::string summary_of(const std::string& tag, std::string value) {
  if (tag.empty()) fail(op, "a tag must not be empty");
  pbf_writer(value).add_string(1, tag);
  std::string summary;
  pbf_writer(summary).add_message(1, value);
  return summary;
}

}  // namespace

Writer::Writer(const std::filesystem::path& folder, WriterOptions options)
    : file_(nullptr, std::fclose) {
  static std::atomic<int> count = 0;
  std::error_code ignored;  // as opening the file tells the cause
  std::filesystem::create_directories(folder, ignored);
  // TensorBoard reads the files in the order of their names.
  path_ = folder / detail::join("events.out.tfevents.", std::to_string(seconds_now()), ".",
                                detail::system::process_id(), ".", count++);
  file_.reset(detail::system::create_file(path_));
  if (!file_) fail(op, "cannot write ", detail::utf8_of(path_), ": ", std::strerror(errno));
  write(0, file_version_field, "brain.Event:2");
  if (!options.purge_step) return;
  constexpr int start = 1;
  std::string log;
  pbf_writer(log).add_enum(1, start);
  // TensorBoard's Python server takes a run's first such event for no restart.
  for (int k = 0; k < 2; ++k) write(*options.purge_step, session_log_field, log);
}

void Writer::write(int64_t step, uint32_t field, const std::string& contents) const {
  if (!file_) fail(op, "it has been moved from");
  std::string event, record;
  pbf_writer fields(event);
  fields.add_double(1, seconds_now());
  fields.add_int64(2, step);
  fields.add_bytes(field, contents);
  const uint64_t length = event.size();
  append_checked(record, {reinterpret_cast<const char*>(&length), sizeof length});
  append_checked(record, event);
  if (std::fwrite(record.data(), record.size(), 1, file_.get()) != 1 ||
      std::fflush(file_.get()) != 0)
    fail(op, "cannot write ", detail::utf8_of(path_), ": ", std::strerror(errno));
}

void Writer::add_scalar(const std::string& tag, double value, int64_t step) const {
  std::string fields;
  pbf_writer(fields).add_float(2, static_cast<float>(value));
  write(step, summary_field, summary_of(tag, fields));
}

void Writer::add_scalar(const std::string& tag, const Tensor& value, int64_t step) const {
  if (detail::layout_of("add_scalar", value).numel != 1)
    fail("add_scalar", "\"", tag, "\" needs one element, got shape ", value.shape());
  add_scalar(tag, value.item(), step);
}

void Writer::add_histogram(const std::string& tag, const Tensor& values, int64_t step,
                           int bins) const {
  detail::require_defined("add_histogram", values);
  if (bins < 1 || bins > 1 << 16) fail("add_histogram", "needs from 1 to 65536 bins, got ", bins);
  std::vector<double> finite = values.to_vector<double>();
  std::erase_if(finite, [](double x) { return !std::isfinite(x); });
  const auto [least, greatest] =
      finite.empty() ? std::ranges::minmax_result<double>{0, 0} : std::ranges::minmax(finite);
  if (least == greatest) bins = 1;
  const double width = greatest / bins - least / bins;
  std::vector<double> limits, counts(static_cast<size_t>(bins));
  for (int k = 1; k <= bins; ++k)
    limits.push_back(std::lerp(least, greatest, static_cast<double>(k) / bins));
  double total = 0, squares = 0;
  for (const double x : finite) {
    ++counts[width > 0 ? static_cast<size_t>(std::min<double>((x - least) / width, bins - 1)) : 0];
    total += x;
    squares += x * x;
  }
  std::string histogram, fields;
  pbf_writer out(histogram);
  for (uint32_t field = 1;
       const double each : {least, greatest, static_cast<double>(finite.size()), total, squares})
    out.add_double(field++, each);
  out.add_packed_double(6, limits.begin(), limits.end());
  out.add_packed_double(7, counts.begin(), counts.end());
  pbf_writer(fields).add_message(5, histogram);
  write(step, summary_field, summary_of(tag, fields));
}

}  // namespace reel::tensorboard
