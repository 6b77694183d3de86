// Event files that TensorBoard shows. reel.h leaves this header out.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

REEL_API_BEGIN

namespace reel::tensorboard {

/// How a Writer starts.
struct WriterOptions {
  /// For a run that goes on from a checkpoint: hides what earlier files hold from this step on.
  std::optional<int64_t> purge_step = {};
};

/// Writes one new event file. Each call is in the file when it returns, or throws. Any number of
/// threads may call it.
///
///     tensorboard::Writer log("runs/first");
///     log.add_scalar("loss", loss, step);
class Writer {
 public:
  /// Makes the folder if need be. Files that are there already stay.
  explicit Writer(const std::filesystem::path& folder, WriterOptions options = {});

  /// One point of a curve, which is stored as an f32. A slash in the tag groups curves.
  void add_scalar(const std::string& tag, double value, int64_t step) const;
  /// The same from a tensor of one element.
  void add_scalar(const std::string& tag, const Tensor& value, int64_t step) const;
  /// How the finite elements are spread, in equal bins from the least to the greatest.
  void add_histogram(const std::string& tag, const Tensor& values, int64_t step,
                     int bins = 64) const;

  /// The file.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  void write(int64_t step, uint32_t field, const std::string& contents) const;

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace reel::tensorboard

REEL_API_END
