// All of reel that most programs need. These stay apart, and are included by their own names:
// onnx.h, tensorboard.h and mpi.h, and eigen.h, dlpack.h and pybind11.h, which need those
// libraries.
#pragma once

#include <reel/autograd.h>
#include <reel/data/augment.h>
#include <reel/data/batches.h>
#include <reel/data/csv.h>
#include <reel/data/idx.h>
#include <reel/data/images.h>
#include <reel/data/table.h>
#include <reel/distributions.h>
#include <reel/files.h>
#include <reel/nn/attention.h>
#include <reel/nn/functional.h>
#include <reel/nn/init.h>
#include <reel/nn/layers.h>
#include <reel/nn/losses.h>
#include <reel/nn/module.h>
#include <reel/nn/recurrent.h>
#include <reel/nn/summary.h>
#include <reel/optim/gradient_optimizers.h>
#include <reel/optim/least_squares.h>
#include <reel/optim/minimize.h>
#include <reel/optim/roots.h>
#include <reel/optim/schedules.h>
#include <reel/state_dict.h>
#include <reel/version.h>
