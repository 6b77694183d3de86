// Which symbols other shared objects can see. The library hides all that no header marks here.
#pragma once

/// What stands between these two is exported: the API, and what its inline code calls. A program
/// that is built with -fvisibility=hidden therefore still shares the library's state.
#if defined(__GNUC__) && !defined(_WIN32)
#define REEL_API_BEGIN _Pragma("GCC visibility push(default)")
#define REEL_API_END _Pragma("GCC visibility pop")
#else
#define REEL_API_BEGIN
#define REEL_API_END
#endif

/// Exports one declaration: a function template that a source file defines, which the two above do
/// not reach, or an internal function that the MPI library calls.
#if defined(__GNUC__) && !defined(_WIN32)
#define REEL_API __attribute__((visibility("default")))
#else
#define REEL_API
#endif

/// These two enclose what one layer offers to the others. A shared reel hides that. A static reel
/// does not, because a program and its own shared library may each link some of the layers. With
/// these symbols hidden, each would get a copy of the core, with its own tape and modes.
#ifdef REEL_SHARED_LIBRARY
#define REEL_INTERNAL_BEGIN
#define REEL_INTERNAL_END
#else
#define REEL_INTERNAL_BEGIN REEL_API_BEGIN
#define REEL_INTERNAL_END REEL_API_END
#endif
