#include "world.h"

#include <mpi.h>
#include <reel/detail/fail.h>
#include <reel/internal/observer.h>
#include <reel/mpi.h>

#include <array>
#include <cstdio>
#include <optional>

namespace reel {
namespace detail {
namespace {

/// A copy of MPI_COMM_WORLD, apart from the program's own messages. An error on it ends the job.
struct World {
  MPI_Comm comm;
  int rank, size, local_rank;
};
thread_local const World* current = nullptr;

const World& world(const char* op) {
  if (!current) fail(op, "must be called inside mpi::run, on its thread");
  return *current;
}

constexpr int64_t most_count = 1 << 30;  // MPI counts in ints

std::string text_from_rank(int root, std::string text) {
  int64_t length = std::ssize(text);
  copy_from_rank(root, &length, sizeof length);
  text.resize(static_cast<size_t>(length));
  copy_from_rank(root, text.data(), length);
  return text;
}

struct Failure {
  std::string message;
  bool is_numerical = false;
};

Failure describe(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const NumericalError& error) {
    return {error.what(), true};
  } catch (const std::exception& error) {
    return {error.what()};
  } catch (...) {
    return {"an exception that is no std::exception"};
  }
}

/// FNV-1a, cut to 62 bits so that it can be negated.
int64_t hash_of(std::string_view text, uint64_t hash = 0xCBF29CE484222325) {
  for (const char c : text) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001B3;
  return static_cast<int64_t>(hash >> 2);
}

/// Keeps the CPU kernels on the calling thread while it lives.
class OneThread {
 public:
  OneThread() { set_num_threads(1); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread() { set_num_threads(before_); }

 private:
  int before_ = num_threads();
};

}  // namespace

void meet(const char* op, uint64_t signature, const std::exception_ptr& failure) {
  const auto [comm, rank, size, local_rank] = world(op);
  note_host_state(op);
  const Failure own = failure ? describe(failure) : Failure();
  // The lowest rank's failure counts, and any other kind before one that a line search would
  // absorb.
  const int64_t priority = failure ? (own.is_numerical ? size : 2 * size) - rank : 0;
  const int64_t call = hash_of(op), arguments = hash_of(std::to_string(signature));
  std::array<int64_t, 5> most{priority, call, -call, arguments, -arguments};
  MPI_Allreduce(MPI_IN_PLACE, most.data(), most.size(), MPI_INT64_T, MPI_MAX, comm);

  if (most[0] > 0) {
    const bool is_numerical = most[0] <= size;
    const auto culprit = static_cast<int>((is_numerical ? size : 2 * size) - most[0]);
    const std::string message = text_from_rank(culprit, own.message);
    if (rank == culprit) std::rethrow_exception(failure);
    if (is_numerical) fail<NumericalError>(op, "on rank ", culprit, ": ", message);
    fail(op, "on rank ", culprit, ": ", message);
  }
  if (most[1] != -most[2])
    fail(op, "another rank is at another call, or has ended; all must make the same calls");
  if (most[3] != -most[4]) fail(op, "the shapes or dtypes differ from rank to rank");
}

void sum_in_place(const Layout& x) {
  MPI_Datatype type = x.dtype == f32   ? MPI_FLOAT
                      : x.dtype == f64 ? MPI_DOUBLE
                      : x.dtype == i32 ? MPI_INT32_T
                                       : MPI_INT64_T;
  for (int64_t done = 0; done < x.numel; done += most_count) {
    MPI_Allreduce(MPI_IN_PLACE, x.as<char>() + done * static_cast<int64_t>(size_of(x.dtype)),
                  static_cast<int>(std::min(most_count, x.numel - done)), type, MPI_SUM,
                  current->comm);
  }
}

void copy_from_rank(int root, void* bytes, int64_t count) {
  for (int64_t done = 0; done < count; done += most_count) {
    MPI_Bcast(static_cast<char*>(bytes) + done,
              static_cast<int>(std::min(most_count, count - done)), MPI_BYTE, root, current->comm);
  }
}

}  // namespace detail

namespace mpi {

using namespace detail;

int run(const std::function<int()>& job) {
  const char* op = "mpi::run";
  int was_started = 0, has_ended = 0, provided = 0, is_main_thread = 0;
  MPI_Initialized(&was_started);
  MPI_Finalized(&has_ended);
  if (has_ended) fail(op, "MPI has ended in this process, and cannot start again");
  if (!was_started) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  MPI_Query_thread(&provided);
  MPI_Is_thread_main(&is_main_thread);
  if (!is_main_thread && provided < MPI_THREAD_SERIALIZED) {
    fail(op, "MPI takes calls only from the thread that started it; call this there, or ask ",
         "MPI_Init_thread for MPI_THREAD_SERIALIZED");
  }
  World self{};
  MPI_Comm_dup(MPI_COMM_WORLD, &self.comm);
  MPI_Comm_set_errhandler(self.comm, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_rank(self.comm, &self.rank);
  MPI_Comm_size(self.comm, &self.size);
  MPI_Comm machine{};
  MPI_Comm_split_type(self.comm, MPI_COMM_TYPE_SHARED, self.rank, MPI_INFO_NULL, &machine);
  MPI_Comm_rank(machine, &self.local_rank);
  MPI_Comm_free(&machine);
  const Scoped inside(current, &self);
  std::optional<OneThread> one_thread;
  if (provided < MPI_THREAD_FUNNELED && num_threads() > 1) {
    one_thread.emplace();
    if (self.rank == 0) {
      std::fprintf(stderr,
                   "%s: MPI allows no other threads, so CPU kernels run on one; start it with "
                   "MPI_Init_thread and MPI_THREAD_FUNNELED\n",
                   op);
    }
  }

  int status = 1;
  try {
    status = job();
    meet(op, 0);
  } catch (...) {
    std::fflush(stdout);
    std::fprintf(stderr, "rank %d: %s\n", self.rank,
                 describe(std::current_exception()).message.c_str());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Comm_free(&self.comm);
  if (!was_started) MPI_Finalize();
  return status;
}

int rank() { return world("mpi::rank").rank; }

int local_rank() { return world("mpi::local_rank").local_rank; }

int size() { return world("mpi::size").size; }

std::string broadcast(const std::string& text) {
  meet("mpi::broadcast", 0);
  return text_from_rank(0, text);
}

}  // namespace mpi
}  // namespace reel
