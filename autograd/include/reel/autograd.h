// The tensor core and everything that differentiates it.
#pragma once

#include <reel/compile.h>
#include <reel/custom_op.h>
#include <reel/functional.h>
#include <reel/grad.h>
#include <reel/gradcheck.h>
#include <reel/matrix_functions.h>
#include <reel/odeint.h>
#include <reel/ops.h>
#include <reel/profiler.h>
#include <reel/realtime.h>
#include <reel/save_source.h>
#include <reel/scan.h>
#include <reel/variable.h>
#include <reel/vmap.h>
