// A recorded sequence of primitives, and its optimized form that can be replayed.
#pragma once

#include <reel/detail/apply.h>

#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace reel::detail {

/// An owned copy of a call's attributes.
class StoredAttributes {
 public:
  StoredAttributes(Attributes attributes = {});
  operator Attributes() const { return {words_.data(), size_}; }
  template <class A>
  [[nodiscard]] const A& as() const {
    return *reinterpret_cast<const A*>(words_.data());
  }
  [[nodiscard]] const std::vector<int64_t>& words() const { return words_; }

 private:
  std::vector<int64_t> words_;
  size_t size_;
};

/// Values go by their position; -1 stands for an undefined tensor. A trace may have a second phase,
/// which can run later and more than once: the backward pass of the first.
struct Trace {
  struct Value {
    Layout layout;    // as it was recorded; its address serves to place views
    Tensor constant;  // or undefined
  };
  struct Op {
    Prim prim;
    StoredAttributes attributes;
    std::vector<int> inputs, outputs;
    int phase = 0;
  };
  struct Result {
    int value;
    int phase = 0;
    int replaces = -1;  // the input that the caller will drop for it
  };

  std::vector<Value> values;
  std::vector<int> inputs;
  std::vector<Op> ops;
  std::vector<Result> results;
};

/// The elements of x under a header of their own, so that a recording can tell them from x.
Tensor alias_of(const Tensor& x);

class Frame;
struct Executable;

/// Immutable, so threads may share it.
class Program {
 public:
  explicit Program(Trace trace);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  /// The memory of one call, for both its phases. The program must outlive it.
  class Run {
   public:
    explicit Run(const Program& program);
    Run(const Run&) = delete;
    Run& operator=(const Run&) = delete;
    ~Run();

    /// Sets the phase's `results`, which are undefined, from inputs that have the recorded layouts.
    /// With `in_place`, a result may be written over the input that it replaces, and then stays
    /// undefined. The inputs and results of the first phase must outlive the second.
    void operator()(int phase, const Tensor* const* inputs, Tensor* results, bool in_place) const;

   private:
    const Program& program_;
    std::unique_ptr<Frame> frame_;
  };

  /// Its kernels and its memory.
  [[nodiscard]] std::string describe() const;

 private:
  std::unique_ptr<const Executable> executable_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Frame>> idle_frames_;
};

}  // namespace reel::detail
