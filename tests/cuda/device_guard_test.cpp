// What another GPU or driver would show. These need no GPU: see two_gpus.h.
#include <cuda_runtime_api.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/two_gpus.h"
#include "support/every_call.h"
#include "support/model_file.h"
#include "support/rig.h"

namespace voxact::test {
namespace {

using ::testing::IsEmpty;

/// No kernel runs, so memory must start as a verdict that has found no fault.
struct ZeroedMemory final : Allocator {
  std::shared_ptr<void> allocate(std::size_t bytes, Device /*device*/, void* /*stream*/) override {
    if (refuse_in-- == 0) throw OutOfMemory("refused");
    given += bytes;
    return {std::calloc(bytes, 1), std::free};
  }

  int refuse_in = -1;
  std::size_t given = 0;
};

class SecondGpu : public ::testing::Test {
 protected:
  void SetUp() override { gpus_ = {.stream = &stream_, .rows = kEveryCallRows}; }

  [[nodiscard]] CoordinateMap new_cloud() const {
    const std::vector<int> cells(std::size_t{4} * kEveryCallRows);
    return insert_coordinates(make_view(cells.data(), {kEveryCallRows, 4}, context_.device), 1,
                              context_)
        .map();
  }

  int stream_ = 0;
  TwoGpus& gpus_ = two_gpus();
  Context context_{.device = Device::cuda(1), .stream = &stream_};
};

TEST_F(SecondGpu, GetsAllOfEveryCallsWorkOnItsStreamWhileTheFirstStaysCurrent) {
  make_every_call(context_, false);
  EXPECT_GT(gpus_.launches, 100);
  EXPECT_THAT(gpus_.strays, IsEmpty());
  EXPECT_EQ(gpus_.current, 0);
  EXPECT_EQ(gpus_.live_allocations, 0);
}

TEST_F(SecondGpu, CreatesNoContextOnTheFirstFromAThreadThatHadNone) {
  gpus_.current = -1;
  make_every_call(context_, false);
  EXPECT_THAT(gpus_.contexts, ::testing::ElementsAre(1));
  EXPECT_THAT(gpus_.strays, IsEmpty());
  EXPECT_EQ(gpus_.current, -1);
}

TEST_F(SecondGpu, NeedsNoMemoryPools) {
  gpus_.has_pools = false;
  make_every_call(context_, false);
  EXPECT_GT(gpus_.launches, 100);
  EXPECT_THAT(gpus_.strays, IsEmpty());
  EXPECT_EQ(gpus_.live_allocations, 0);
}

TEST_F(SecondGpu, FreesAMapAfterAnotherStreamsWorkAndBreaksNoCapture) {
  int second_stream = 0;
  gpus_.visitor = &second_stream;
  std::optional<CoordinateMap> cloud = new_cloud();
  std::vector<int> out(std::size_t{4} * kEveryCallRows);
  cloud->copy_coordinates(make_view(out.data(), {kEveryCallRows, 4}, context_.device),
                          {.device = context_.device, .stream = &second_stream});
  // That stream may now be destroyed.
  gpus_.visitor = nullptr;
  gpus_.capturing = true;
  cloud.reset();
  EXPECT_THAT(gpus_.awaited, ::testing::ElementsAre(&second_stream));
  EXPECT_THAT(gpus_.strays, IsEmpty());
  EXPECT_EQ(gpus_.live_allocations, 0);
}

TEST_F(SecondGpu, IsRefusedAndLeftAloneInAForkedChild) {
  std::optional<CoordinateMap> cloud = new_cloud();
  const int live = gpus_.live_allocations;
  const pid_t child = fork();
  if (child == 0) {
    EXPECT_THAT([&] { return new_cloud(); }, fails_with<DeviceError>("forked", "spawn"));
    cloud.reset();
    EXPECT_EQ(gpus_.live_allocations, live);
    _exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(SecondGpu, BehindAnOldDriverIsReportedAndNotHidden) {
  gpus_.driver_version = 11'040;
  const auto names_the_driver = fails_with<DeviceError>("supports CUDA 11.4", "update the driver");
  EXPECT_THAT([] { return cuda_device_count(); }, names_the_driver);
  EXPECT_THAT([&] { return new_cloud(); }, names_the_driver);
}

TEST_F(SecondGpu, WithNoDriverIsNotCounted) {
  gpus_.driver_version = 0;
  EXPECT_EQ(cuda_device_count(), 0);
  EXPECT_THAT([&] { return new_cloud(); }, fails_with<DeviceError>("no NVIDIA driver"));
}

TEST_F(SecondGpu, GivesAModelOnlyTheCallersMemory) {
  const auto allocator = std::make_shared<ZeroedMemory>();
  context_.allocator = allocator;
  const Model model = load_model(model_of_everything());
  const Session first(model, {context_});
  EXPECT_EQ(gpus_.live_allocations, 0);
  const std::size_t weights = allocator->given;
  EXPECT_GT(weights, 0);
  const Session second(model, {context_});
  EXPECT_EQ(allocator->given, weights);
}

TEST_F(SecondGpu, RunsAModelInTwoLaunches) {
  // A model's weights belong to the default stream.
  gpus_.stream = context_.stream = nullptr;
  {
    Session session(load_model(model_of_everything()), {context_});
    const std::vector<float> ones(std::size_t{8} * kEveryCallRows, 1);
    const auto run = [&] {
      gpus_.launches = 0;
      session.run(make_view(ones.data(), {kEveryCallRows, 3}, context_.device),
                  make_view(ones.data(), {kEveryCallRows, 8}, context_.device));
    };
    run();
    run();
    EXPECT_EQ(gpus_.launches, 2);
    EXPECT_EQ(gpus_.current, 0);
  }
  EXPECT_THAT(gpus_.strays, IsEmpty());
  EXPECT_EQ(gpus_.live_allocations, 0);
}

TEST_F(SecondGpu, IsNotLeftCurrentByACallThatFails) {
  const auto allocator = std::make_shared<ZeroedMemory>();
  context_.allocator = allocator;
  allocator->refuse_in = 30;
  EXPECT_THROW(make_every_call(context_, false), OutOfMemory);
  EXPECT_THAT(gpus_.strays, IsEmpty());
  EXPECT_EQ(gpus_.current, 0);
}

TEST_F(SecondGpu, WouldShowACallThatHasNoGuard) {
  cudaStreamSynchronize(static_cast<cudaStream_t>(context_.stream));
  EXPECT_EQ(gpus_.strays.size(), 1);
}

TEST_F(SecondGpu, ThatIsNewerThanTheBuildIsNamed) {
  // A GPU is asked what it is only once, so this is the one that no other test uses.
  gpus_ = {.current = 1, .home = 0, .too_new = true};
  EXPECT_THAT([] { make_every_call({Device::cuda(0)}); },
              fails_with<DeviceError>("cuda:0", "sm_150", "CMAKE_CUDA_ARCHITECTURES"));
  EXPECT_EQ(gpus_.current, 1);
}

}  // namespace
}  // namespace voxact::test
