// .npz: a ZIP archive of .npy files.
#include <reel/internal/system.h>

#include <zip.h>

#include <deque>
#include <memory>

#include "io/formats.h"
#include "io/replacement.h"

namespace reel::detail {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

class MemberSource final : public Source {
 public:
  MemberSource(const std::filesystem::path& path, zip_t* archive, const zip_stat_t& member)
      : Source("load", join(utf8_of(path), ": \"", member.name, "\"")),
        file_(zip_fopen_index(archive, member.index, 0), zip_fclose),
        remaining_(member.size) {
    if (!file_) refuse("cannot be read: ", zip_strerror(archive));
  }

  size_t read(char* out, size_t count) override {
    const zip_int64_t got = zip_fread(file_.get(), out, count);
    if (got < 0) refuse("is damaged: ", zip_file_strerror(file_.get()));
    remaining_ -= std::min(remaining_, static_cast<uint64_t>(got));
    return static_cast<size_t>(got);
  }

  void require(const std::string& what, uint64_t count) override {
    if (count > remaining_) refuse_short(what, count, remaining_);
  }

 private:
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file_;
  uint64_t remaining_;
};

/// The archive's directory, once the sizes in it are known to be within bounds.
std::vector<zip_stat_t> members_of(const FileSource& file, size_t file_bytes, zip_t* archive) {
  constexpr uint64_t deflate_ratio = 1032;  // the most that it can compress
  std::vector<zip_stat_t> members;
  uint64_t credit = file_bytes * deflate_ratio, expanded = 0;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); ++i) {
    zip_stat_t& member = members.emplace_back();
    if (zip_stat_index(archive, static_cast<zip_uint64_t>(i), 0, &member) != 0)
      file.refuse("is damaged: ", zip_strerror(archive));
    const bool is_stored = member.comp_method == ZIP_CM_STORE;
    if (member.size > (is_stored ? std::min<uint64_t>(credit, file_bytes) : credit))
      file.refuse("is damaged: \"", member.name, "\" claims more than the file can hold");
    credit -= member.size;
    expanded += is_stored ? 0 : member.size;
    if (expanded > most_decompressed) file.refuse_expansion();
  }
  return members;
}

}  // namespace

StateDict read_npz(const std::filesystem::path& path,
                   const std::function<bool(const std::string&)>& wanted) {
  FileSource file("load", path);
  const size_t file_bytes = file.remaining();
  if (file.read_text("the header", 2) != "PK")
    file.refuse("is not a .npz file: it is no ZIP archive");
  Descriptor opened = file.hand_over();
  const Archive archive(zip_fdopen(opened.get(), 0, nullptr), zip_discard);
  if (!archive) file.refuse("is truncated or damaged: its ZIP directory cannot be read");
  opened.release();  // libzip has closed it
  StateDict tensors;
  for (const zip_stat_t& member : members_of(file, file_bytes, archive.get())) {
    std::string_view name = member.name;
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
    if (name.ends_with(".npy")) name.remove_suffix(4);
    if (!wanted(std::string(name))) continue;
    MemberSource source(path, archive.get(), member);
    if (!tensors.emplace(name, read_npy(source)).second) file.refuse("holds \"", name, "\" twice");
    char more = 0;  // libzip checks the CRC on reaching the end
    if (source.read(&more, 1) != 0) source.refuse("has more data than its header announces");
  }
  return tensors;
}

// Built in memory, since libzip would rename a file of its own into place without syncing it.
void write_npz(const std::filesystem::path& path, const StateDict& tensors) {
  Replacement file("save", path);
  const std::unique_ptr<zip_source_t, decltype(&zip_source_free)> memory(
      zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  std::deque<std::string> members;
  Archive archive(memory ? zip_open_from_source(memory.get(), ZIP_TRUNCATE, nullptr) : nullptr,
                  zip_discard);
  const auto check = [&](bool succeeded) {
    if (succeeded) return;
    fail("save", "cannot write ", utf8_of(path), ": ",
         archive ? zip_strerror(archive.get()) : "out of memory");
  };
  check(archive != nullptr);
  zip_source_keep(memory.get());
  for (const auto& [name, tensor] : tensors) {
    if (name.find('\0') != std::string::npos)
      fail("save", "a name in a .npz cannot hold a zero byte");
    const std::string& bytes =
        members.emplace_back(join(npy_header(tensor), HostBytes(tensor).view()));
    zip_source_t* source = zip_source_buffer(archive.get(), bytes.data(), bytes.size(), 0);
    const zip_int64_t index =
        zip_file_add(archive.get(), (name + ".npy").c_str(), source, ZIP_FL_ENC_UTF_8);
    if (index < 0) zip_source_free(source);
    check(index >= 0 && zip_set_file_compression(archive.get(), static_cast<zip_uint64_t>(index),
                                                 ZIP_CM_STORE, 0) == 0);
  }
  check(zip_close(archive.get()) == 0);
  std::ignore = archive.release();  // closing freed it
  if (tensors.empty()) {
    file.write(std::string("PK\5\6").append(18, '\0'));  // libzip writes no empty archive
  } else {
    check(zip_source_open(memory.get()) == 0);
    std::string chunk(size_t{1} << 20, '\0');
    while (const zip_int64_t got = zip_source_read(memory.get(), chunk.data(), chunk.size())) {
      check(got > 0);
      file.write({chunk.data(), static_cast<size_t>(got)});
    }
  }
  file.commit();
}

}  // namespace reel::detail
