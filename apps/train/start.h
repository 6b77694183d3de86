// Settles where a run starts from: its data, its model, and the checkpoint if it resumes.
#pragma once

#include "run_folder.h"

namespace train {

struct Start {
  Dataset set;
  Checkpoint state;  // with no weights unless the run resumes
  double lr_factor;  // by which a resumed run's rate has changed
};

/// Only the leader has a folder.
Start start_of(Settings& settings, const Team& team, const RunFolder* folder);

}  // namespace train
