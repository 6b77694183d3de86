// The hints that GCC and Clang have built in, with their counterparts for other compilers.
#pragma once

#ifdef __GNUC__
/// The arguments are those of `__builtin_prefetch`.
#define REEL_PREFETCH(...) __builtin_prefetch(__VA_ARGS__)
/// An address on the stack, in the frame of the function at hand.
#define REEL_FRAME_ADDRESS() __builtin_frame_address(0)
/// Keeps the branch that it stands in from becoming a conditional move.
#define REEL_KEEP_BRANCH() asm volatile("")
/// Follows the parameters of a lambda.
#define REEL_INLINED __attribute__((always_inline))
#else
#include <intrin.h>
#define REEL_PREFETCH(address, ...) static_cast<void>(address)
#define REEL_FRAME_ADDRESS() _AddressOfReturnAddress()
#define REEL_KEEP_BRANCH()
#define REEL_INLINED
#endif

/// Tells the processor that this thread is waiting in a loop.
#if defined(__GNUC__) && defined(__x86_64__)
#define REEL_PAUSE() __builtin_ia32_pause()
#elif defined(_M_X64)
#define REEL_PAUSE() _mm_pause()
#else
#define REEL_PAUSE()
#endif
