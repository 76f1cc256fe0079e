#include <cuda_runtime_api.h>

#include <chrono>
#include <thread>

#include "support/conv_case.h"

namespace voxact::test {
namespace {

class Streams : public ConvRig {
 protected:
  void SetUp() override {
    ConvRig::SetUp();
    if (IsSkipped()) return;
    for (cudaStream_t& stream : streams_) {
      ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
    }
  }

  void TearDown() override {
    if (IsSkipped()) return;
    for (cudaStream_t stream : streams_) EXPECT_EQ(cudaStreamDestroy(stream), cudaSuccess);
  }

  [[nodiscard]] Context on(int stream) const {
    return {.device = context_.device, .stream = streams_.at(stream)};
  }

  std::array<cudaStream_t, 2> streams_ = {};
};

TEST_P(Streams, WaitForAMapThatAnotherIsStillBuilding) {
  const ConvCase made = make_case({.dtype = DType::kFloat16});
  const CoordinateMap cloud = sites(points_of(made.input));
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  const auto dawdle = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(100)); };
  ASSERT_EQ(cudaLaunchHostFunc(streams_[0], dawdle, nullptr), cudaSuccess);
  const VerifiedMap map = kernel_map(cloud, cloud, {}, on(0));

  Convolution conv = made.on({});
  conv.padded = true;
  convolve(map, conv, on(1));
  ASSERT_EQ(cudaStreamSynchronize(streams_[1]), cudaSuccess);
  expect_close(made.out, made.expected);
}

TEST_P(Streams, CanCaptureAFusedConvolution) {
  if (!backend_->traits().has_mma_sync) GTEST_SKIP() << "this GPU has only the fallback";
  const ConvCase made = make_case({.dtype = DType::kFloat16});
  made.input.wait(context_);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  ASSERT_EQ(cudaStreamBeginCapture(streams_[0], cudaStreamCaptureModeGlobal), cudaSuccess);
  convolve(made.map, made.on({}), on(0));
  ASSERT_EQ(cudaStreamEndCapture(streams_[0], &graph), cudaSuccess);
  EXPECT_THAT(values_of(made.out), ::testing::Each(::testing::IsNan()));

  ASSERT_EQ(cudaGraphInstantiate(&replay, graph, 0), cudaSuccess);
  ASSERT_EQ(cudaGraphLaunch(replay, streams_[0]), cudaSuccess);
  ASSERT_EQ(cudaStreamSynchronize(streams_[0]), cudaSuccess);
  expect_close(made.out, made.expected);
  cudaGraphExecDestroy(replay);
  cudaGraphDestroy(graph);
}

TEST_P(Streams, OnAGpuThatDoesNotExistAreAnErrorThatPasses) {
  const Device missing = Device::cuda(cuda_device_count());
  const ConstTensorView none = make_view(static_cast<const int*>(nullptr), {0, 4}, missing);
  EXPECT_THAT([&] { insert_coordinates(none, 1, {.device = missing}); },
              fails_with<DeviceError>(detail::text(missing)));
  EXPECT_EQ(points_of(sites(on_a_line({1}))), on_a_line({1}));
}

INSTANTIATE_TEST_SUITE_P(On, Streams, ::testing::Values(Device::cuda()), device_name);

}  // namespace
}  // namespace voxact::test
