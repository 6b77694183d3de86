// reel-train hands --distributed to reel-train-mpi, and so needs no MPI itself.
#include <unistd.h>

#include <cstring>

#include "settings.h"

namespace train {

int run_on_ranks(char** argv, const std::function<int(const Team&)>& /*job*/) {
  const fs::path program = fs::read_symlink("/proc/self/exe").replace_filename("reel-train-mpi");
  execv(program.c_str(), argv);
  fail("--distributed needs ", program, ": ", std::strerror(errno),
       "; install libopenmpi-dev and build reel again");
}

}  // namespace train
