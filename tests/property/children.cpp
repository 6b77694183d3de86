#include "children.h"

#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>

#include "text.h"
#include "transforms.h"

namespace reel::property {

void start_timers() {
  const itimerval processor{{}, {30, 0}};
  setitimer(ITIMER_PROF, &processor, nullptr);
  alarm(600);
}

std::string in_child(const std::function<void()>& action) {
  std::cout.flush();
  const pid_t child = fork();
  if (child == 0) {
    action();
    std::cout.flush();
    std::filesystem::remove(onnx_path());
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (status == 0) return "";
  return WTERMSIG(status) == SIGALRM || WTERMSIG(status) == SIGPROF
             ? "hang: over 30 s"
             : text("crash: signal ", WTERMSIG(status));
}

}  // namespace reel::property
