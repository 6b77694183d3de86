// All of reel.
#pragma once

#include <reel/augment.h>
#include <reel/autograd.h>
#include <reel/batches.h>
#include <reel/csv.h>
#include <reel/distributions.h>
#include <reel/files.h>
#include <reel/idx.h>
#include <reel/nn/attention.h>
#include <reel/nn/functional.h>
#include <reel/nn/init.h>
#include <reel/nn/layers.h>
#include <reel/nn/losses.h>
#include <reel/nn/module.h>
#include <reel/nn/recurrent.h>
#include <reel/optim/gradient_optimizers.h>
#include <reel/optim/least_squares.h>
#include <reel/optim/minimize.h>
#include <reel/optim/schedules.h>
#include <reel/state_dict.h>
#include <reel/table.h>
