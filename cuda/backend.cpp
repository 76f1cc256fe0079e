#include "core/backend.h"

#include <map>
#include <mutex>

#include "allocator.h"
#include "conv/fused.h"
#include "conv/outer.h"
#include "core/checks.h"
#include "fence.h"
#include "graph.h"
#include "launchers.h"
#include "libraries.h"
#include "ops/conv_plan.h"
#include "ops/outer_problem.h"
#include "runtime.h"

namespace voxact::detail {
namespace gpu {
namespace {

/// Of the current device.
DeviceTraits query_traits(int device) {
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, device), "querying the GPU");
    return value;
  };
  const int architecture = attribute(cudaDevAttrComputeCapabilityMajor) * 10 +
                           attribute(cudaDevAttrComputeCapabilityMinor);
  cudaFuncAttributes code = {};
  check(query_loaded_code(code),
        text("loading kernels built for architectures " VOXACT_CUDA_ARCHITECTURES " on cuda:",
             device, ", which is sm_", architecture, " (see CMAKE_CUDA_ARCHITECTURES),"));
  return {.is_gpu = true,
          .has_mma_sync = code.ptxVersion >= 80,
          .has_wgmma = VOXACT_HAS_SM90A != 0 && architecture == 90,
          .multiprocessors = attribute(cudaDevAttrMultiProcessorCount),
          .shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)};
}

const DeviceTraits& traits_of(int device) {
  static std::mutex mutex;
  static std::map<int, DeviceTraits> known;
  const std::scoped_lock lock(mutex);
  auto found = known.find(device);
  if (found == known.end()) found = known.emplace(device, query_traits(device)).first;
  return found->second;
}

/// Its device is current for as long as it lives, and every GPU call goes through one.
class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(Context complete)
      : Backend(std::move(complete)),
        guard_(context().device.index),
        traits_(traits_of(context().device.index)) {}

  [[nodiscard]] const DeviceTraits& traits() const override { return traits_; }

  void zero(void* memory, std::size_t bytes) override {
    if (capture() != nullptr) return launch_clear(memory, bytes, *this);
    check(cudaMemsetAsync(memory, 0, bytes, stream_of(*this)), "clearing memory");
  }

  void upload(void* to, const void* from, std::size_t bytes) override {
    // A capture would keep the address of `from` and read it at each replay, long after it is gone.
    if (capture() == nullptr &&
        (bytes <= kInlineUploadBytes || is_being_captured(stream_of(*this))))
      return launch_upload(to, from, bytes, *this);
    // From pageable memory, this returns only once the bytes have been read.
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream_of(*this)),
          "copying to the GPU");
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    require_running("a copy");
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_of(*this)),
          "copying on the GPU");
  }

  void download(void* to, const void* from, std::size_t bytes) override {
    require_running("a wait");
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_of(*this)),
          "copying from the GPU");
    wait();
  }

  void wait() override {
    require_running("a wait");
    check(cudaStreamSynchronize(stream_of(*this)), "waiting for the GPU");
  }

  std::unique_ptr<Fence> fence() override {
    return capture() != nullptr ? capture()->fence() : make_event_fence(*this);
  }
  std::shared_ptr<Capture> start_capture() override { return std::make_shared<Graph>(*this); }
  void inclusive_scan(Row* values, Row count) override {
    launch_inclusive_scan(values, count, *this);
  }
  void counting_pass(const CountingPass& pass) override {
    launch_counting_pass(pass, nullptr, *this);
  }
  void keyed_counting_pass(const KeyRows& keying, const CountingPass& pass) override {
    launch_counting_pass(pass, &keying, *this);
  }
  void multiply(const MatrixProduct& product) override {
    require_running("cuBLAS");
    multiply_with_cublas(product, *this);
  }
  void scatter_rows(const RowScatter& scatter) override {
    require_running("cuSPARSE");
    scatter_rows_with_cusparse(scatter, *this);
  }
  void sum_columns(const ColumnTerm& term, Row rows, int packs) override {
    launch_column_sums(term, rows, packs, *this);
  }

  void convolve(const ConvProblem& problem, const ConvPlan& plan) override {
    convolve_fused(problem, plan, *this);
  }
  Partials sum_outer_products(const OuterProblem& problem, const OuterPlan& plan) override {
    return sum_outer_products_fused(problem, plan, *this);
  }

  void run_step(const Step& step, std::int64_t items, int planes) override {
    for (const auto list : {launch_step, launch_feature_step, launch_norm_step,
                            launch_function_step, launch_row_step, launch_grid_step}) {
      if (list(step, items, planes, *this)) return;
    }
    fail_unlisted_step();
  }

 private:
  void require_running(std::string_view what) const {
    if (capture() != nullptr)
      throw Error(text("a graph cannot hold ", what, "; this is a fault in Voxact"));
  }

  DeviceGuard guard_;
  const DeviceTraits& traits_;
};

}  // namespace
}  // namespace gpu

std::unique_ptr<Backend> make_cuda_backend(const Context& context) {
  if (context.stream == cudaStreamPerThread) {
    throw InvalidArgument(
        "cudaStreamPerThread is another stream on each thread, so a map could not tell when to "
        "wait; pass a stream that you created");
  }
  Context complete = context;
  if (complete.allocator == nullptr) complete.allocator = gpu::default_allocator();
  return std::make_unique<gpu::CudaBackend>(std::move(complete));
}

}  // namespace voxact::detail
