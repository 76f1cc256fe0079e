#include <cuda_runtime_api.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "support/conv_case.h"
#include "support/model_file.h"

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

  cudaGraph_t captured(const std::function<void()>& work) {
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamBeginCapture(streams_[0], cudaStreamCaptureModeGlobal), cudaSuccess);
    work();
    EXPECT_EQ(cudaStreamEndCapture(streams_[0], &graph), cudaSuccess);
    return graph;
  }

  /// Runs `graph` to its end, and destroys it.
  void replay(cudaGraph_t graph) {
    cudaGraphExec_t runnable = nullptr;
    ASSERT_EQ(cudaGraphInstantiate(&runnable, graph, 0), cudaSuccess);
    ASSERT_EQ(cudaGraphLaunch(runnable, streams_[0]), cudaSuccess);
    ASSERT_EQ(cudaStreamSynchronize(streams_[0]), cudaSuccess);
    cudaGraphExecDestroy(runnable);
    cudaGraphDestroy(graph);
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
  cudaGraph_t graph = captured([&] { convolve(made.map, made.on({}), on(0)); });
  EXPECT_THAT(values_of(made.out), ::testing::Each(::testing::IsNan()));
  replay(graph);
  expect_close(made.out, made.expected);
}

TEST_P(Streams, CaptureUploadsByValue) {
  std::vector<int> values(3000, 7);
  const auto buffer = backend_->allocate_zeros<int>(std::ssize(values));
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  cudaGraph_t graph = captured([&] {
    detail::make_backend(on(0))->upload(buffer.data(), values.data(), values.size() * sizeof(int));
  });
  values.assign(values.size(), 8);
  replay(graph);
  EXPECT_THAT(backend_->fetch_all(buffer), ::testing::Each(7));
}

TEST_P(Streams, EachGrowASessionWhileAnotherThreadWaitsForTheDevice) {
  const Model model = load_model(model_of_everything());
  std::atomic<int> running = 2;
  const auto grow = [&](int stream) {
    Session session(model, {on(stream)});
    for (int points = 10; points < 700; points *= 2) {
      const std::vector<float> ones(std::size_t{8} * points, 1);
      const Output first =
          session.run(make_view(ones.data(), {points, 3}), make_view(ones.data(), {points, 8}))[0];
      EXPECT_EQ(first.features.shape[0], 1);
    }
    --running;
  };
  const std::array threads{std::jthread(grow, 0), std::jthread(grow, 1)};
  while (running > 0) {
    ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

TEST_P(Streams, ThatDifferByThreadAreRefused) {
  const CoordinateMap cloud = sites(on_a_line({1}));
  const Context per_thread{.device = context_.device, .stream = cudaStreamPerThread};
  EXPECT_THAT([&] { kernel_map(cloud, cloud, {}, per_thread); }, fails_with("cudaStreamPerThread"));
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
