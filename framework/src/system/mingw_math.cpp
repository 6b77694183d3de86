// Takes the math functions from Windows' own C library, as MSVC does. Those that come with MinGW
// lose digits: `acosh` half of them near 1, and `sin` all of them for a large angle.
//
// It includes no header that declares them, since some are inline there.
#include <windows.h>

namespace {

template <class Function>
Function* from_windows(const char* name) {
  return reinterpret_cast<Function*>(reinterpret_cast<void*>(GetProcAddress(
      LoadLibraryExW(L"ucrtbase.dll", nullptr, LOAD_LIBRARY_SEARCH_SYSTEM32), name)));
}

}  // namespace

#define REEL_FROM_WINDOWS(T, name, parameters, ...)                 \
  extern "C" T name parameters {                                    \
    static const auto function = from_windows<T parameters>(#name); \
    return function(__VA_ARGS__);                                   \
  }
#define REEL_UNARY(name) \
  REEL_FROM_WINDOWS(double, name, (double x), x) REEL_FROM_WINDOWS(float, name##f, (float x), x)

// clang-format off
REEL_UNARY(sin) REEL_UNARY(cos) REEL_UNARY(tan) REEL_UNARY(asinh) REEL_UNARY(acosh) REEL_UNARY(atanh)
REEL_UNARY(exp) REEL_UNARY(expm1) REEL_UNARY(log) REEL_UNARY(log1p) REEL_UNARY(erf) REEL_UNARY(erfc)
REEL_UNARY(lgamma)
REEL_FROM_WINDOWS(double, pow, (double x, double y), x, y)
REEL_FROM_WINDOWS(float, powf, (float x, float y), x, y)

// GCC calls these where it sees both functions of one angle.
extern "C" void sincos(double x, double* sine, double* cosine) { *sine = sin(x), *cosine = cos(x); }
extern "C" void sincosf(float x, float* sine, float* cosine) { *sine = sinf(x), *cosine = cosf(x); }
// clang-format on
