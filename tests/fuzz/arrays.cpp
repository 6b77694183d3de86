// The readers of safetensors, .npy, .npz and IDX. What loads must save and load back the same.
#include <zlib.h>

#include "target.h"

namespace reel::fuzz {
namespace {

using namespace std::string_literals;
using Seeds = std::vector<std::string>;

std::string little(uint64_t value, size_t bytes) {
  return {reinterpret_cast<const char*>(&value), bytes};
}

std::string checksum(std::string_view bytes) {
  return little(crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()), 4);
}

/// One block of the deflate format that holds the bytes as they are.
std::string deflated(std::string_view bytes) {
  return ("\1" + little(bytes.size(), 2) + little(~bytes.size(), 2)).append(bytes);
}

StateDict samples() {
  return {{"a", reshape(arange(6, f32), {2, 3})},
          {"b/é", scalar(true)},
          {"c", zeros({0, 2}, i64)},
          {"d", arange(3, u8)},
          {"e", arange(2, f64)},
          {"f", arange(2, i32)}};
}

void check_round_trip(const StateDict& tensors, const std::string& file, const Metadata& texts) {
  save(scratch(file), tensors, texts);
  require(bits_of(load(scratch(file))) == bits_of(tensors), "saved tensors load back the same");
  require(texts.empty() || load_metadata(scratch(file)) == texts, "metadata loads back the same");
}

void check_round_trip(const Tensor& x) {
  save_npy(scratch("again.npy"), x);
  require(bits_of(load_npy(scratch("again.npy"))) == bits_of(x), "an array loads back the same");
}

/// An input that starts with "{" gets its length before it: the header ends at the last "}".
void run_safetensors(std::string_view input) {
  const std::string length = input.starts_with('{') ? little(input.rfind('}') + 1, 8) : "";
  const auto path = written("in.safetensors", length + std::string(input));
  const auto texts = unless_refused([&] { return load_metadata(path); });
  if (const auto tensors = unless_refused([&] { return load(path); }))
    check_round_trip(*tensors, "again.safetensors", texts.value_or(Metadata()));
}

Seeds safetensors_seeds() {
  save(scratch("seed.safetensors"), samples(), {{"note", "a \"b\""}});
  Seeds seeds{contents_of(scratch("seed.safetensors"))};
  seeds.push_back(seeds[0].substr(8));
  for (const char* entry :
       {R"("F16","shape":[2,2])", R"("BF16","shape":[4])", R"("U64","shape":[])",
        R"("I8","shape":[1,8])", R"("U32","shape":[2])"}) {
    seeds.push_back(R"({"x":{"dtype":)"s + entry + R"(,"data_offsets":[0,8]}}01234567)");
  }
  return seeds;
}

/// The same for a .npy header.
std::string as_npy(std::string_view input) {
  const std::string start = "\x93NUMPY\1\0"s + little(input.rfind('}') + 1, 2);
  return (input.starts_with('{') ? start : "") + std::string(input);
}

void run_npy(std::string_view input) {
  if (const auto x = unless_refused([&] { return load_npy(written("in.npy", as_npy(input))); }))
    check_round_trip(*x);
}

Seeds npy_seeds() {
  Seeds seeds;
  for (const auto& [name, x] : samples()) {
    save_npy(scratch("seed.npy"), x);
    seeds.push_back(contents_of(scratch("seed.npy")));
  }
  for (const char* type : {">f2", ">i2", "<u8", "|i1", "=u4"}) {
    seeds.push_back("{'descr': '"s + type + "', 'fortran_order': True, 'shape': (2L, 1, 2), }" +
                    std::string(4 * static_cast<size_t>(type[2] - '0'), '\x7c'));
  }
  return seeds;
}

/// A valid archive, since no mutation gets past a checksum. The input is a name, a line break and a
/// .npy file for each member, with "~~" between members. Every other one is deflated.
std::string zipped(std::string_view input) {
  std::string members, directory;
  size_t count = 0;
  const auto take = [&](std::string_view end) {
    const std::string_view part = input.substr(0, input.find(end));
    input.remove_prefix(std::min(input.size(), part.size() + end.size()));
    return std::string(part);
  };
  for (; !input.empty(); ++count) {
    const std::string name = take("\n"), bytes = as_npy(take("~~"));
    const std::string stored = count % 2 == 0 ? bytes : deflated(bytes);
    const std::string fields = little(20, 4) + little(count % 2 * Z_DEFLATED, 6) + checksum(bytes) +
                               little(stored.size(), 4) + little(bytes.size(), 4) +
                               little(name.size(), 4);
    directory.append("PK\1\2\24\0"s).append(fields).append(10, '\0');
    directory.append(little(members.size(), 4)).append(name);
    members.append("PK\3\4").append(fields).append(name).append(stored);
  }
  return members + directory + "PK\5\6" + little(0, 4) + little(count, 2) + little(count, 2) +
         little(directory.size(), 4) + little(members.size(), 6);
}

void run_npz(std::string_view input) {
  const auto path = written("in.npz", input.starts_with("PK") ? std::string(input) : zipped(input));
  if (const auto tensors = unless_refused([&] { return load(path); }))
    check_round_trip(*tensors, "again.npz", {});
}

Seeds npz_seeds() {
  save(scratch("seed.npz"), samples());
  Seeds seeds{contents_of(scratch("seed.npz"))};
  for (const std::string& array : npy_seeds()) {
    seeds.push_back(("x.npy\n" + array).append("~~y\n").append(array).append("~~__MACOSX/x\n"));
  }
  seeds.push_back(zipped(seeds.back()));
  require(load(written("seed.npz", seeds.back())).size() == 2, "the archives made here are valid");
  return seeds;
}

std::string gzipped(std::string_view bytes) {
  return "\x1f\x8b\x08"s + little(0, 7) + deflated(bytes) + checksum(bytes) +
         little(bytes.size(), 4);
}

void run_idx(std::string_view input) {
  const auto read = [](std::string_view bytes) {
    return unless_refused([&] { return data::read_idx(written("in.idx", bytes)); })
        .value_or(Tensor());
  };
  const Tensor x = read(input);
  if (x.defined()) check_round_trip(x);
  if (!input.starts_with("\x1f\x8b") && input.size() <= UINT16_MAX)
    require(bits_of(read(gzipped(input))) == bits_of(x), "gzip changes nothing");
}

Seeds idx_seeds() {
  Seeds seeds;
  for (const auto& [code, bytes] : {std::pair(8, 1), {9, 1}, {11, 2}, {12, 4}, {13, 4}, {14, 8}}) {
    seeds.push_back("\0\0"s + static_cast<char>(code) + "\2\0\0\0\2\0\0\0\3"s +
                    std::string(6 * static_cast<size_t>(bytes), '\x9c'));
    seeds.push_back(gzipped(seeds.back()));
  }
  return seeds;
}

}  // namespace

const Target safetensors{run_safetensors, safetensors_seeds}, npy{run_npy, npy_seeds},
    npz{run_npz, npz_seeds}, idx{run_idx, idx_seeds};

}  // namespace reel::fuzz
