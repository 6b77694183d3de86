// Planted faults: each check of the interpreter fails on a kernel that breaks its rule, and passes
// on the nearest one that does not.
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>
#include <nvrtc.h>

#include <algorithm>
#include <string>
#include <vector>

namespace {

constexpr int count = 64;  // threads in a block, and elements of x
constexpr size_t bytes = count * sizeof(int);

class PtxChecks : public testing::Test {
 protected:
  void SetUp() override {
    cudaSetDevice(0);
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMalloc(&x, bytes);
    cudaMemsetAsync(x, 0, bytes, stream);
    cudaHostAlloc(&y, bytes + sizeof(int), cudaHostAllocMapped);
  }

  /// Queues a kernel in which t is the thread, x is in device memory and y in pinned memory.
  void launch(const std::string& body, unsigned blocks = 1,
              const char* contraction = "--fmad=false") {
    const std::string source =
        "extern \"C\" __global__ void k(int* x, int* y) { const int t = threadIdx.x; __shared__ "
        "int s[64];" +
        body + "}";
    nvrtcProgram program = nullptr;
    nvrtcCreateProgram(&program, source.c_str(), "k.cu", 0, nullptr, nullptr);
    const char* options[] = {"--gpu-architecture=compute_90", contraction};
    ASSERT_EQ(nvrtcCompileProgram(program, 2, options), NVRTC_SUCCESS) << body;
    size_t size = 0;
    nvrtcGetPTXSize(program, &size);
    std::string text(size, ' ');
    nvrtcGetPTX(program, text.data());
    nvrtcDestroyProgram(&program);
    cudaKernel_t kernel = nullptr;
    cudaLibraryLoadData(&library, text.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
    cudaLibraryGetKernel(&kernel, library, "k");
    void* arguments[] = {&x, &y};
    ASSERT_EQ(cudaLaunchKernel(kernel, blocks, count, arguments, 0, stream), cudaSuccess);
  }

  std::vector<int> read() {
    std::vector<int> values(count);
    cudaMemcpyAsync(values.data(), x, bytes, cudaMemcpyDeviceToHost, stream);
    return values;
  }

  std::vector<int> run(const std::string& body, unsigned blocks = 1) {
    launch(body, blocks);
    return read();
  }

  cudaStream_t stream = nullptr;
  cudaLibrary_t library = nullptr;
  void *x = nullptr, *y = nullptr;
};

TEST_F(PtxChecks, Bounds) {
  EXPECT_EQ(run("x[t] = t;")[63], 63);
  EXPECT_DEATH(run("x[t + 1] = t;"), "out of bounds: 4 bytes at offset 256 of 256");
  EXPECT_DEATH(run("x[t - 1] = t;"), "out of bounds: 4 bytes at offset -4");
  EXPECT_DEATH(run("s[t + 1] = t; __syncthreads(); x[t] = s[9];"), "out of bounds");
  EXPECT_DEATH(run("if (t == 0) *(int4*)(x + 1) = {y[0], 1, 2, 3};"), "misaligned");
}

TEST_F(PtxChecks, Lifetime) {
  launch("x[t] = 1;");
  EXPECT_DEATH((cudaLibraryUnload(library), read()), "whose library was unloaded");
  cudaFree(x);
  EXPECT_DEATH(run("x[t] = 1;"), "freed memory");
  EXPECT_DEATH(cudaFree(x), "no allocation");
}

TEST_F(PtxChecks, TheHostAndTheDeviceKeepToTheirOwnMemory) {
  EXPECT_DEATH(*static_cast<volatile int*>(x) = 1, "");
  std::vector<int> pageable(count);
  y = pageable.data();
  EXPECT_DEATH(run("x[t] = y[t];"), "not the device's");
}

TEST_F(PtxChecks, Initialization) {
  cudaMalloc(&x, bytes);
  EXPECT_DEATH(run("x[t] += 1;"), "uninitialized");
  EXPECT_DEATH(run("if (t < 63) x[t] = 1;"), "uninitialized");
  EXPECT_DEATH(run("if (t < 63) s[t] = t; __syncthreads(); x[t] = s[63 - t];"), "uninitialized");
}

TEST_F(PtxChecks, Races) {
  EXPECT_EQ(run("s[t] = t; __syncthreads(); x[t] = s[63 - t];")[0], 63);
  EXPECT_EQ(run("int v = x[63 - t]; __syncthreads(); x[t] = v;")[0], 0);
  EXPECT_EQ(run("((char*)x)[t] = 1;")[0], 0x01010101);
  EXPECT_EQ(run("atomicCAS(x + 63, 63, t + 7);", 2)[63], 7);
  EXPECT_DEATH(run("s[t] = t; x[t] = s[t ^ 1];"), "race with another thread's write");
  EXPECT_DEATH(run("x[0] = t;"), "race with another thread's write");
  EXPECT_DEATH(run("x[t] = x[t ^ 1];"), "race with another thread's read");
  EXPECT_DEATH(run("y[t] = x[0]; if (t == 0) x[0] = 1;"), "race with another thread's");
  EXPECT_DEATH(run("__syncthreads(); x[t] = blockIdx.x;", 2), "race with another thread's write");
}

TEST_F(PtxChecks, BarriersAndShuffles) {
  EXPECT_EQ(run("x[t] = __shfl_xor_sync(~0U, t, 5);")[33], 36);
  EXPECT_EQ(run("for (int k = 0; k < t / 2; ++k) x[t] += x[t] % 3; x[t] = __shfl_xor_sync(3U << (t "
                "& 30), t, 1);")[8],
            9);
  EXPECT_DEATH(run("if (t < 40) __syncthreads(); x[t] = 1;"),
               "some threads of the block do not reach");
  EXPECT_DEATH(run("if (t < 9) x[t] = __shfl_xor_sync(~0U, t, 1);"), "lanes that never come");
  EXPECT_DEATH(run("x[t] = __shfl_xor_sync(3U << (t & 30), t, 2);"),
               "from a lane that is not in its mask");
  EXPECT_DEATH(run("x[t] = __shfl_xor_sync(3, t, 1);"), "not in its own mask");
}

TEST_F(PtxChecks, SignalsToTheHost) {
  const auto post = [&](const std::string& between) {
    run("if (t >= 32) return; y[t] = t;" + between + "if (t == 0) ((volatile int*)y)[64] = 1;");
  };
  post("__syncwarp(); __threadfence_system();");
  post("__threadfence_system(); __syncwarp(); __threadfence_system();");
  EXPECT_EQ(static_cast<int*>(y)[64], 1);
  EXPECT_DEATH(post("__syncwarp();"), "no fence orders");
  EXPECT_DEATH(post("__threadfence_system(); x[t] = __shfl_xor_sync(~0U, t, 1);"),
               "no fence orders");
}

TEST_F(PtxChecks, ArithmeticThatTheAssemblerMayContract) {
  EXPECT_DEATH(launch("x[t] = float(x[t]) * float(y[t]);", 1, "--fmad=true"),
               "unknown instruction: mul.f32");
}

TEST_F(PtxChecks, AStreamRunsOnlyWhenTheHostWaits) {
  int* const pinned = static_cast<int*>(y);
  cudaMemcpyAsync(x, y, bytes, cudaMemcpyHostToDevice, stream);
  launch("y[t] = x[t] + 1;");
  pinned[0] = 5;  // too soon
  EXPECT_EQ(pinned[1], 0);
  cudaStreamSynchronize(stream);
  EXPECT_EQ(pinned[0], 6);
}

TEST_F(PtxChecks, AGraphKeepsItsArguments) {
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
  launch("x[t] += 2;");
  EXPECT_DEATH(read(), "being captured");
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph, 0);
  cudaGraphDestroy(graph);
  EXPECT_EQ(read()[0], 0);
  for (int k = 0; k < 2; ++k) cudaGraphLaunch(executable, stream);
  EXPECT_EQ(read()[0], 4);
  cudaFree(x);
  EXPECT_DEATH((cudaGraphLaunch(executable, stream), cudaDeviceSynchronize()), "freed memory");
  cudaGraphExecDestroy(executable);
}

}  // namespace
