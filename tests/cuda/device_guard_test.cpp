// What a second GPU, or a newer one, would show. These need no GPU: see two_gpus.h.
#include <cuda_runtime_api.h>

#include "cuda/two_gpus.h"
#include "support/every_call.h"
#include "support/model_file.h"
#include "support/rig.h"

namespace voxact::test {
namespace {

using ::testing::IsEmpty;

class SecondGpu : public ::testing::Test {
 protected:
  void SetUp() override { gpus_ = {.stream = &stream_, .rows = kEveryCallRows}; }

  int stream_ = 0;
  TwoGpus& gpus_ = two_gpus();
  Context context_{.device = Device::cuda(1), .stream = &stream_};
};

TEST_F(SecondGpu, GetsAllOfEveryCallsWorkOnItsStreamWhileTheFirstStaysCurrent) {
  make_every_call(context_, false);
  EXPECT_GT(gpus_.launches, 200);
  EXPECT_THAT(gpus_.strays, IsEmpty());
  EXPECT_EQ(gpus_.current, 0);
  EXPECT_EQ(gpus_.live_allocations, 0);
}

TEST_F(SecondGpu, RunsAModelInTwoLaunches) {
  // A model's weights go through the default stream.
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
  const auto allocator = std::make_shared<WatchfulAllocator>();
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
