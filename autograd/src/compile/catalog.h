// The scripts of one checked function, arranged so that a call can find its own as it goes.
//
// Scripts that begin alike form a trie. A call follows the first script, and where that differs, it
// tries the forks at that event. Scripts that differ only in the outcomes of guards also share one
// program, so the work before `if (loss < best)` is done once, whichever way the call then goes.
#pragma once

#include <atomic>

#include "compile/budgets.h"
#include "compile/script.h"

namespace reel::detail::replay {

/// The program of a tree of paths.
struct Family {
  std::shared_ptr<const Program> program;
  TreeSize size{};
  size_t input_count = 0;
  mutable std::atomic<uint64_t> last_call = 0;
};

/// A script with its place in a program.
struct Member {
  std::shared_ptr<const Script> script;
  std::shared_ptr<const Family> family;
  std::vector<size_t> segments = {};   // of the program, for each of the script's own
  std::vector<size_t> positions = {};  // among the program's inputs, for each of the script's own
};

/// Plans one program for the first script, and for each of the others that branches off its paths.
/// The first member is that of the first script.
std::vector<Member> family_of(const std::vector<std::shared_ptr<const Script>>& scripts);

/// It does not change, so calls can follow it with no lock. A new script makes a new catalog.
class Catalog {
 public:
  struct Node {
    Member member;
    std::vector<std::pair<size_t, const Node*>> forks = {};  // each with its first event of its own
  };

  /// From at least one member. Where several would match an event, the earliest is followed.
  explicit Catalog(std::vector<Member> members);
  Catalog(const Catalog&) = delete;
  Catalog& operator=(const Catalog&) = delete;

  /// The first one is the root.
  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }

 private:
  void attach(const Node& added);

  std::vector<Node> nodes_;
};

}  // namespace reel::detail::replay
