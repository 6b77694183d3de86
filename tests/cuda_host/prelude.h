// Lets a host compiler build the source that reel generates for NVRTC.
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#define REEL_FN inline
#define REEL_KERNEL(name, n)    \
  extern "C" {                  \
  int name##_address_count = n; \
  }                             \
  extern "C" void name(void* const* p, bool backwards)
#define REEL_EACH(i, count) \
  for (int64_t i = backwards ? count - 1 : 0; i >= 0 && i < count; i += backwards ? -1 : 1)
