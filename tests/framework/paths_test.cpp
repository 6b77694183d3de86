// What the readers and the writers do with links, pipes, devices and permissions.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <csignal>
#include <thread>

#include "support/helpers.h"

namespace reel::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

constexpr uid_t nobody = 65534;

struct stat status_of(const fs::path& path) {
  struct stat status{};
  EXPECT_EQ(stat(path.c_str(), &status), 0);
  return status;
}

/// While it lives, a process of root's has only the rights of an ordinary user.
class OrdinaryUser {
 public:
  OrdinaryUser() { EXPECT_TRUE(!was_root_ || seteuid(nobody) == 0); }
  OrdinaryUser(const OrdinaryUser&) = delete;
  OrdinaryUser& operator=(const OrdinaryUser&) = delete;
  ~OrdinaryUser() { EXPECT_TRUE(!was_root_ || seteuid(0) == 0); }

 private:
  bool was_root_ = geteuid() == 0;
};

/// The parameter is a format's extension.
class Paths : public testing::TestWithParam<std::string> {
 protected:
  [[nodiscard]] fs::path file(const std::string& stem) const {
    return folder_ / (stem + "." + GetParam());
  }
  static void store(const fs::path& path, int64_t count) {
    GetParam() == "npy" ? save_npy(path, ones({count})) : save(path, {{"x", ones({count})}});
  }
  static int64_t stored_count(const fs::path& path) {
    return sum(GetParam() == "npy" ? load_npy(path) : load(path).at("x")).item<int64_t>();
  }
  [[nodiscard]] int64_t files_in_folder() const {
    return std::ranges::distance(fs::directory_iterator(folder_ / ""));
  }

  Scratch folder_;
};

TEST_P(Paths, ASaveFollowsLinksToAFileThatMayBeNew) {
  fs::create_directory(folder_ / "inner");
  fs::create_symlink("inner/next", file("link"));
  fs::create_symlink("../target." + GetParam(), folder_ / "inner/next");
  for (const int count : {2, 3}) {
    store(file("link"), count);
    EXPECT_TRUE(is_symlink(file("link")) && is_symlink(folder_ / "inner/next"));
    EXPECT_EQ(stored_count(file("target")), count);
  }
  fs::create_symlink(file("loop"), file("loop"));
  EXPECT_ERROR("symbolic links", store(file("loop"), 1));
  EXPECT_TRUE(is_symlink(file("loop")));
}

TEST_P(Paths, OtherHardLinksKeepTheOldFile) {
  store(file("a"), 500);
  fs::create_hard_link(file("a"), file("b"));
  store(file("a"), 2);
  EXPECT_EQ(stored_count(file("b")), 500);

  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small{4096, limit.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const auto failed = throws([&] { store(file("a"), 9999); }, "cannot write");
  setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_TRUE(failed);
  EXPECT_EQ(stored_count(file("a")), 2);
  EXPECT_EQ(files_in_folder(), 2);
}

TEST_P(Paths, AReadOnlyFileIsKept) {
  store(file("a"), 2);
  fs::permissions(file("a"), fs::perms(0444));
  EXPECT_ERROR("is read-only", store(file("a"), 3));
  EXPECT_EQ(stored_count(file("a")), 2);
}

TEST_P(Paths, AFileCanBeSavedInAFolderThatTakesNoNewOnes) {
  store(file("a"), 2);
  fs::permissions(file("a"), fs::perms(0666));
  fs::permissions(folder_ / "", fs::perms(0555));
  {
    const OrdinaryUser user;
    EXPECT_NO_THROW(store(file("a"), 3));
    EXPECT_ERROR("Permission denied", store(file("b"), 3));
  }
  fs::permissions(folder_ / "", fs::perms(0755));
  EXPECT_EQ(stored_count(file("a")), 3);
}

// This makes the files that a kill during the copy leaves.
TEST_P(Paths, ACopyThatWasCutShortLoadsFromTheFinishedFileOrNamesIt) {
  const std::string name = "a." + GetParam();
  store(file("a"), 500);
  std::fstream(file("a"), std::ios::in | std::ios::out | std::ios::binary)
      << "a save of this file was cut short; the whole file is /elsewhere\n";
  EXPECT_ERROR("cut short; the whole file is /elsewhere", stored_count(file("a")));
  store(file("b"), 7);
  fs::rename(file("b"), folder_ / (name + ".finished"));
  EXPECT_EQ(stored_count(file("a")), 7);
}

TEST_P(Paths, ASaveKeepsTheOwnerAndTheGroup) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can make another user's file";
  const auto owners = [&] {
    return std::pair(status_of(file("a")).st_uid, status_of(file("a")).st_gid);
  };
  store(file("a"), 1);
  ASSERT_EQ(chown(file("a").c_str(), 1234, 4321), 0);
  store(file("a"), 2);
  EXPECT_EQ(owners(), std::pair(1234U, 4321U));

  fs::permissions(folder_ / "", fs::perms::all);
  fs::permissions(file("a"), fs::perms(0644));
  {
    const OrdinaryUser user;
    EXPECT_ERROR("Permission denied", store(file("a"), 3));
  }
  fs::permissions(file("a"), fs::perms(0666));
  const OrdinaryUser user;
  store(file("a"), 4);
  EXPECT_EQ(owners(), std::pair(1234U, 4321U));
  EXPECT_EQ(stored_count(file("a")), 4);
}

TEST_P(Paths, ASaveKeepsExtendedAttributes) {
  store(file("a"), 1);
  if (setxattr(file("a").c_str(), "user.origin", "lab", 3, 0) != 0)
    GTEST_SKIP() << "the file system has none";
  store(file("a"), 2);
  EXPECT_EQ(getxattr(file("a").c_str(), "user.origin", nullptr, 0), 3);
}

TEST_P(Paths, APipeCarriesASaveToALoad) {
  constexpr int64_t count = 700'000;  // several times what a pipe or a copy's buffer holds
  ASSERT_EQ(mkfifo(file("pipe").c_str(), 0600), 0);
  const std::jthread writer([&] { store(file("pipe"), count); });
  EXPECT_EQ(stored_count(file("pipe")), count);
  EXPECT_TRUE(is_fifo(file("pipe")));
}

TEST_P(Paths, APipeThatLosesItsReaderIsAnErrorAndNoSignal) {
  ASSERT_EQ(mkfifo(file("pipe").c_str(), 0600), 0);
  const std::jthread reader([&] { std::ifstream(file("pipe")).get(); });
  EXPECT_ERROR("Broken pipe", store(file("pipe"), 700'000));
}

TEST_P(Paths, ADeviceIsWrittenToAndNotRead) {
  fs::create_symlink("/dev/null", file("null"));
  fs::create_symlink("/dev/full", file("full"));
  fs::create_directory(file("folder"));
  store(file("null"), 2);
  EXPECT_TRUE(is_character_file(file("null")));
  EXPECT_ERROR("No space left", store(file("full"), 2));
  EXPECT_ERROR("Is a directory", store(file("folder"), 2));
  EXPECT_ERROR("not a file but a device", stored_count(file("full")));
  EXPECT_ERROR("not a file but a folder", stored_count(file("folder")));
}

INSTANTIATE_TEST_SUITE_P(Files, Paths, testing::Values("npy", "npz", "safetensors"),
                         [](const auto& each) { return each.param; });

TEST(Pipes, OneWithNoWriterIsRefused) {
  const Scratch folder;
  ASSERT_EQ(mkfifo((folder / "a.npy").c_str(), 0600), 0);
  EXPECT_ERROR("a.npy is a pipe that nothing writes to", load_npy(folder / "a.npy"));
}

TEST(Pipes, TablesAndIdxFilesComeThroughOneFromASlowWriter) {
  const Scratch folder;
  const fs::path pipe = folder / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  {
    const std::jthread writer([&] {
      std::ofstream out(pipe);
      std::this_thread::sleep_for(std::chrono::milliseconds(1200));  // past the wait for a writer
      out << "a\n1.5\n";
    });
    EXPECT_SAME(data::read_csv(pipe).features, tensor({{1.5F}}));
  }
  const std::jthread writer([&] { save_bytes(pipe, "\0\0\x08\1\0\0\0\1\7"s); });
  EXPECT_SAME(data::read_idx(pipe), tensor({7}, u8));
}

TEST(SaveBytes, StandardOutputGetsThemInTurn) {
  testing::internal::CaptureStdout();  // into a file
  std::printf("before ");
  save_bytes("/dev/stdout", "saved");
  std::printf(" after");
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "before saved after");
}

TEST(SaveBytes, AFileNamedByItsDescriptorStaysTheOneThatIsOpen) {
  const Scratch folder;
  const int held = open(folder.write("a", "the old bytes").c_str(), O_RDONLY);
  save_bytes("/dev/fd/" + std::to_string(held), "new");
  EXPECT_EQ(lseek(held, 0, SEEK_END), 3);
  ::close(held);
  EXPECT_EQ(folder.read("a"), "new");
}

}  // namespace
}  // namespace reel::test
