// Chooses how long a table is trained on. A clean table gains from every epoch, while a noisy one
// is learned by heart after a few, and only a trial tells the two apart.
#pragma once

#include "run_folder.h"

namespace train {

/// The number of epochs, from shorter runs of the same recipe on the training part alone.
int64_t epochs_by_trial(const Checkpoint& state, const reel::data::Batch& train);

}  // namespace train
