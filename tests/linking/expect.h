// These programs have flags of their own, so they do without GoogleTest.
#pragma once

#include <cstdio>
#include <cstdlib>

/// Ends the program unless the condition holds.
#define EXPECT(...)                                                          \
  do {                                                                       \
    if (!(__VA_ARGS__)) {                                                    \
      std::fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #__VA_ARGS__); \
      std::_Exit(1);                                                         \
    }                                                                        \
  } while (false)
