// The version of reel. CHANGELOG.md says what each one brings, and how to upgrade.
#pragma once

/// The three parts of the version. The build reads them from here.
#define REEL_VERSION_MAJOR 0
#define REEL_VERSION_MINOR 2
#define REEL_VERSION_PATCH 0

/// The version as one number, for `#if`: 200 for 0.2.0, and 10203 for 1.2.3.
#define REEL_VERSION (REEL_VERSION_MAJOR * 10000 + REEL_VERSION_MINOR * 100 + REEL_VERSION_PATCH)

/// The version as a string literal, such as "0.2.0".
#define REEL_VERSION_STRING \
  REEL_DETAIL_DOTTED(REEL_VERSION_MAJOR, REEL_VERSION_MINOR, REEL_VERSION_PATCH)

// The second macro is needed so that the first one's arguments are expanded before they are quoted.
#define REEL_DETAIL_DOTTED(major, minor, patch) REEL_DETAIL_QUOTED(major, minor, patch)
#define REEL_DETAIL_QUOTED(major, minor, patch) #major "." #minor "." #patch
