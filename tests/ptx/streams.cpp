// The CUDA runtime's streams, copies and graphs.
#include "streams.h"

#include <cstring>
#include <list>
#include <utility>

#include "execution.h"
#include "memory.h"

struct CUgraph_st {
  std::vector<std::function<void()>> nodes;

  void run() const {
    for (const auto& node : nodes) node();
  }
};

struct CUgraphExec_st {
  std::shared_ptr<const CUgraph_st> graph;
};

struct CUstream_st {
  CUgraph_st queued;
  std::unique_ptr<CUgraph_st> capture;
};

namespace {

std::list<CUstream_st>& streams() {
  static auto* const all = new std::list<CUstream_st>;
  return *all;
}

}  // namespace

cudaError_t ptx::enqueue(cudaStream_t stream, std::function<void()> work, bool signals) {
  if (!stream) return cudaErrorInvalidResourceHandle;
  if (!stream->capture) ++counts().submissions;
  (stream->capture ? *stream->capture : stream->queued).nodes.push_back(std::move(work));
  return signals ? cudaStreamSynchronize(stream) : cudaSuccess;
}

using namespace ptx;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned /*flags*/) {
  *pStream = &streams().emplace_back();
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (!stream) return cudaErrorInvalidResourceHandle;
  if (stream->capture) fault("a wait for a stream that is being captured");
  std::exchange(stream->queued, {}).run();
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  for (CUstream_st& stream : streams()) cudaStreamSynchronize(&stream);
  return cudaSuccess;
}

// Pageable memory is read before the call returns, and waited for when it is written.
cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (kind == cudaMemcpyDeviceToHost) {
    return enqueue(
        stream, [=] { std::memcpy(dst, memory().reach(src, count, Use::read), count); },
        !memory().is_pinned(reinterpret_cast<uint64_t>(dst), count));
  }
  if (kind == cudaMemcpyHostToDevice &&
      !memory().is_pinned(reinterpret_cast<uint64_t>(src), count)) {
    return enqueue(stream, [=, kept = std::string(static_cast<const char*>(src), count)] {
      kept.copy(memory().reach(dst, count, Use::write), count);
    });
  }
  return enqueue(stream, [=] {
    const char* from = memory().reach(src, count, Use::read);
    std::memcpy(memory().reach(dst, count, Use::write), from, count);
  });
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  return enqueue(stream,
                 [=] { std::memset(memory().reach(devPtr, count, Use::write), value, count); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (!stream || stream->capture) return cudaErrorStreamCaptureUnsupported;
  stream->capture = std::make_unique<CUgraph_st>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  ++counts().captures;
  if (machine().failing_captures > 0) {
    --machine().failing_captures;
    stream->capture.reset();
    return cudaErrorStreamCaptureInvalidated;
  }
  *pGraph = stream->capture.release();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  ++counts().instantiations;
  *pGraphExec = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)};
  return cudaSuccess;
}

// Launches that are under way keep their nodes.
cudaError_t cudaGraphExecUpdate(cudaGraphExec_t hGraphExec, cudaGraph_t hGraph,
                                cudaGraphExecUpdateResultInfo* /*resultInfo*/) {
  if (hGraph->nodes.size() != hGraphExec->graph->nodes.size())
    return cudaErrorGraphExecUpdateFailure;
  hGraphExec->graph = std::make_shared<CUgraph_st>(*hGraph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  counts().graph_nodes += std::ssize(graphExec->graph->nodes);
  return enqueue(stream, [graph = graphExec->graph] { graph->run(); });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  delete graphExec;
  return cudaSuccess;
}
