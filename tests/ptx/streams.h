// Work on a stream runs as late as it may: when the host waits for it.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

namespace ptx {

/// `work` holds its arguments by value, as a node of a graph does. If it `signals` the host, which
/// may watch for that with no call of the runtime, the stream runs now. The default stream does not
/// order with the others, so using it is an error.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work, bool signals = false);

}  // namespace ptx
