// A plug-in for host.cpp. It has no entry for shutting reel down.
#include <reel/autograd.h>

#include "expect.h"

using namespace reel;

namespace {

/// Computes while the plug-in is being unloaded, perhaps on a thread that has never used reel.
struct Late {
  Tensor kept;
  ~Late() { EXPECT(!kept.defined() || sum(kept + rand(kept.shape()) * 0).item() == 4e6); }
} late;

}  // namespace

extern "C" [[gnu::visibility("default")]] void plugin_work() {
  set_num_threads(4);
  const Variable w(ones({400, 400}));
  EXPECT(equal(grad(sum(matmul(w, ones({400, 400}))), w), full({400, 400}, 400)));
  const auto twice = compile([](const Tensor& x) { return x + x; });
  for (int k = 0; k < 3; ++k) EXPECT(twice(scalar(1.0 * k)).item() == 2 * k);
  late.kept = ceil(rand({4'000'000}) / 2 + 0.25);
}
