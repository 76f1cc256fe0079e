// With VOXACT_EVERY_KERNEL set, fails a run that did not launch every kernel of the build. The
// linker sends these three calls here.
#include <cuda_runtime_api.h>
#include <cxxabi.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>

namespace {

struct Unlaunched {
  std::mutex mutex;
  std::map<const void*, const char*> names;
};

Unlaunched& unlaunched() {
  static Unlaunched kernels;
  return kernels;
}

void note_launch(const void* kernel) {
  const std::scoped_lock lock(unlaunched().mutex);
  unlaunched().names.erase(kernel);
}

class EveryKernel final : public ::testing::Environment {
  void SetUp() override { EXPECT_GT(unlaunched().names.size(), 100); }

  void TearDown() override {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no test changes the environment.
    if (std::getenv("VOXACT_EVERY_KERNEL") == nullptr) return;
    for (const auto& [kernel, name] : unlaunched().names) {
      const std::unique_ptr<char, decltype(&std::free)> plain(
          abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
      ADD_FAILURE() << "no test launched " << (plain ? plain.get() : name);
    }
  }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): gtest_main has no other hook.
const auto* const kEnvironment = ::testing::AddGlobalTestEnvironment(new EveryKernel);

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker sets these names.
extern "C" {

void __real___cudaRegisterFunction(void**, const char*, char*, const char*, int, void*, void*,
                                   void*, void*, int*);
decltype(cudaLaunchKernel) __real_cudaLaunchKernel;
decltype(cudaGraphAddKernelNode) __real_cudaGraphAddKernelNode;

void __wrap___cudaRegisterFunction(void** binary, const char* kernel, char* entry, const char* name,
                                   int limit, void* thread, void* block, void* threads,
                                   void* blocks, int* warp) {
  unlaunched().names[kernel] = name;
  __real___cudaRegisterFunction(binary, kernel, entry, name, limit, thread, block, threads, blocks,
                                warp);
}

cudaError_t __wrap_cudaLaunchKernel(const void* kernel, dim3 blocks, dim3 threads, void** arguments,
                                    std::size_t shared, cudaStream_t stream) {
  note_launch(kernel);
  return __real_cudaLaunchKernel(kernel, blocks, threads, arguments, shared, stream);
}

cudaError_t __wrap_cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                          const cudaGraphNode_t* before, std::size_t count,
                                          const cudaKernelNodeParams* parameters) {
  note_launch(parameters->func);
  return __real_cudaGraphAddKernelNode(node, graph, before, count, parameters);
}
}
// NOLINTEND(bugprone-reserved-identifier)
