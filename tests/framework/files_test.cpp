#ifdef __linux__
#include <sys/resource.h>
#endif

#include <cmath>
#include <csignal>

#include "support/helpers.h"

namespace reel::test {
namespace {

using namespace std::string_literals;

/// The names, but for those of .npz files in a build that has none.
std::vector<std::string> readable(std::vector<std::string> names) {
#ifndef REEL_HAS_NPZ
  std::erase_if(names, [](const std::string& name) {
    return name.ends_with(".npz") || name.ends_with(".NPZ");
  });
#endif
  return names;
}

StateDict assorted() {
  return {{"rank 0", scalar(0.1)},
          {"empty", zeros({0, 3})},
          {"größe/\"x\"", tensor({true, false})},
          {"strided", transpose(reshape(arange(6, i32, device()), {2, 3}))},
          {"bytes", tensor({200}, u8)},
          {"limits", tensor({INT64_MIN, INT64_MAX})}};
}

std::string npy(const std::string& header, const std::string& data) {
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string safetensors(const std::string& header, const std::string& data) {
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + data;
}

TEST(Files, RoundTripEveryDtypeAndShape) {
  const Scratch folder;
  for (const std::string& name : readable({"a.safetensors", "a.NPZ"})) {
    for (const StateDict& state : {assorted(), StateDict()}) {
      save(folder / name, state);
      EXPECT_SAME(load(folder / name), state);
    }
  }
  for (const auto& [name, value] : assorted()) {
    save_npy(folder / "a.npy", value);
    EXPECT_SAME(load_npy(folder / "a.npy"), value);
  }
  save(folder / "b.safetensors", assorted(), {{"note", "line\n\"two\""}});
  EXPECT_EQ(load_metadata(folder / "b.safetensors").at("note"), "line\n\"two\"");
}

TEST(Files, WidenWhatHasNoDtype) {
  const Scratch folder;
  const auto read = [&](const std::string& type, const std::string& data) {
    return load_npy(folder.write(
        "a.npy", npy("{'descr': '" + type + "', 'fortran_order': False, 'shape': (2,), }", data)));
  };
  EXPECT_SAME(read("<f2", "\x00\xC0\x01\x00"s), tensor({-2.0F, 0x1p-24F}));
  EXPECT_SAME(read(">i2", "\xFF\xFE\x01\x00"s), tensor({-2, 256}));
  EXPECT_SAME(read("<u2", "\xFF\xFF\x01\x00"s), tensor({65535, 1}));
  EXPECT_SAME(read("|b1", "\x07\x00"s), tensor({true, false}));
  EXPECT_ERROR("too large for i64", read("<u8", std::string(16, '\xFF')));
  EXPECT_ERROR("has dtype <c8", read("<c8", ""));
  EXPECT_ERROR("object", read("|O", ""));
  const std::string columns =
      npy("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 2)}", "\1\2\3\4");
  EXPECT_SAME(load_npy(folder.write("a.npy", columns)), tensor({{1, 3}, {2, 4}}, u8));
  const std::string halves =
      safetensors(R"({"w":{"dtype":"BF16","shape":[],"data_offsets":[0,2]}})", "\xC0\x3F");
  EXPECT_SAME(load(folder.write("a.safetensors", halves)).at("w"), scalar(1.5F));
}

TEST(Files, RefuseEveryTruncationByName) {
  const Scratch folder;
  for (const std::string& name : readable({"a.safetensors", "a.npz", "a.npy"})) {
    const bool is_npy = name == "a.npy";
    is_npy ? save_npy(folder / name, ones({3})) : save(folder / name, {{"x", ones({3})}});
    const std::string whole = folder.read(name);
    for (size_t size = 0; size < whole.size(); ++size) {
      const auto file = folder.write(name, whole.substr(0, size));
      EXPECT_ERROR(name + " is truncated", is_npy ? load_npy(file) : load(file).at("x"));
    }
  }
}

TEST(Files, SurviveAnyDamagedByte) {
  const Scratch folder;
  for (const std::string& name : readable({"a.safetensors", "a.npz"})) {
    int refused = 0;
    save(folder / name, {{"x", ones({3})}, {"y", scalar(1)}});
    const std::string whole = folder.read(name);
    for (size_t at = 0; at < 2 * whole.size(); ++at) {
      std::string bytes = whole;
      bytes[at / 2] = at % 2 == 0 ? '9' : '\xFF';
      refused += throws([&] { (void)load(folder.write(name, bytes)); }, name) ? 1 : 0;
    }
    EXPECT_GT(refused, name == "a.npz" ? 300 : 200) << name;
  }
}

TEST(Files, CheckAHeaderBeforeTakingMemory) {
  const Scratch folder;
  const int64_t peak = stats().peak_bytes;
  EXPECT_ERROR(
      "needs 8000000000000 bytes, 0 remain",
      load_npy(folder.write(
          "a.npy",
          npy("{'descr': '<f8', 'fortran_order': False, 'shape': (1000000000000,)}", ""))));
  const std::string huge =
      R"({"w":{"dtype":"U8","shape":[99999999999],"data_offsets":[0,99999999999]}})";
  EXPECT_ERROR("\"w\" needs 99999999999 bytes",
               load(folder.write("a.safetensors", safetensors(huge, ""))));
  EXPECT_ERROR("is truncated",
               data::read_idx(folder.write("a.idx", "\0\0\x08\2\x7F\0\0\0\0\0\1\0"s)));
  EXPECT_EQ(stats().peak_bytes, peak);
  EXPECT_ERROR("LFS",
               load(folder.write("a.safetensors", "version https://git-lfs.github.com/spec/v1\n")));
#ifdef REEL_HAS_NPZ
  EXPECT_ERROR("missing.npz cannot be opened", load(folder / "missing.npz"));
#else
  EXPECT_ERROR("a.npz needs a reel that is built with REEL_NPZ=ON", save(folder / "a.npz", {}));
#endif
  EXPECT_ERROR("must end in .safetensors or .npz", load(folder / "a.pt"));
}

TEST(Files, NameWhatASafetensorsHeaderLacks) {
  const Scratch folder;
  const auto file = [&](const std::string& header) {
    return folder.write("a.safetensors", safetensors(header, "\7"));
  };
  const std::string rest = R"("shape":[1],"data_offsets":[0,1]})";
  const auto noted = file(R"({"w":{"dtype":"U8","note":{"shape":[-1]},)" + rest +
                          R"(,"__metadata__":{"shape":"any"}})");
  EXPECT_SAME(load(noted).at("w"), tensor({7}, u8));
  EXPECT_EQ(load_metadata(noted), (Metadata{{"shape", "any"}}));
  EXPECT_ERROR("\"w\" has no dtype", load(file(R"({"w":{)" + rest + "}")));
  EXPECT_ERROR("\"w\" has no dtype", load(file(R"({"w":[1]})")));
  EXPECT_ERROR("\"w\" has no valid", load(file(R"({"w":{"dtype":"U8","shape":[[1]]}})")));
  EXPECT_ERROR("no JSON object", load(file("[]")));
  const auto exotic = file(R"({"w":{"dtype":"F8_E4M3",)" + rest + "}");
  EXPECT_ERROR("as F8_E4M3, which does not load", load(exotic));
  EXPECT_EQ(load_metadata(exotic), Metadata());
  EXPECT_ERROR("must map names to strings", load_metadata(file(R"({"__metadata__":{"a":1}})")));
}

TEST(Files, ReadIdx) {
  const Scratch folder;
  EXPECT_SAME(data::read_idx(folder.write("a", "\0\0\x08\2\0\0\0\1\0\0\0\2\x05\xFF"s)),
              tensor({{5, 255}}, u8));
  EXPECT_SAME(data::read_idx(folder.write("a", "\0\0\x0D\1\0\0\0\1\x3F\xC0\0\0"s)), tensor({1.5F}));
  EXPECT_ERROR("not an IDX file", data::read_idx(folder.write("a", "hello")));
  EXPECT_ERROR("more data", data::read_idx(folder.write("a", "\0\0\x08\0\1\2"s)));
}

TEST(Files, AreReplacedUnderAnyNameButNotIfReadOnly) {
  namespace fs = std::filesystem;
  const Scratch folder;
  const fs::path path = (folder / "") / u8"\u91CD\u307F \u00E9.npy";
  for (const int size : {9, 2}) {
    save_npy(path, full({size}, 0x0D0A1A0A, i32));  // bytes that a text file would change
    EXPECT_SAME(load_npy(path), full({size}, 0x0D0A1A0A, i32));
  }
  EXPECT_EQ(fs::directory_iterator(folder / "")->path().filename(), path.filename());
  EXPECT_EQ(std::ranges::distance(fs::directory_iterator(folder / "")), 1);
  EXPECT_ERROR("cannot write", save_npy(path / "inner.npy", ones({1})));
  EXPECT_ERROR("not a file but a folder", load_npy(folder / ""));
#ifndef _WIN32  // Wine lets root write to it
  fs::permissions(path, fs::perms::owner_read);
  EXPECT_ERROR("read-only", save_npy(path, ones({1})));
#endif
}

#ifdef __linux__
TEST(Files, AFailedSaveKeepsTheOldFile) {
  const Scratch folder;
  const StateDict old{{"x", ones({2})}};
  const std::vector<std::string> names = readable({"a.safetensors", "a.npz"});
  for (const std::string& name : names) {
    save(folder / name, old);
    EXPECT_ERROR("\"y\" is undefined", save(folder / name, {{"y", Tensor()}}));
    rlimit limit{};
    getrlimit(RLIMIT_FSIZE, &limit);
    const rlimit small{4096, limit.rlim_max};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &small);
    const auto result = throws([&] { save(folder / name, {{"x", ones({9999})}}); }, "cannot write");
    setrlimit(RLIMIT_FSIZE, &limit);
    EXPECT_TRUE(result);
    EXPECT_SAME(load(folder / name), old);
  }
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(folder / "")), names.size());
}
#endif

}  // namespace
}  // namespace reel::test
