// Tensor and every op of the tensor core.
#pragma once

#include <reel/elementwise.h>
#include <reel/factories.h>
#include <reel/fourier.h>
#include <reel/indexing.h>
#include <reel/linalg.h>
#include <reel/random.h>
#include <reel/reductions.h>
#include <reel/shaping.h>
#include <reel/tensor.h>
