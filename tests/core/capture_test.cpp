#include "core/capture.h"

#include "core/copy_steps.h"
#include "support/captured.h"

namespace voxact::test {
namespace {

using namespace detail;

using Captures = CapturedRig;

TEST_P(Captures, LendMemoryToABranchOnlyAfterTheOneThatGaveItBack) {
  constexpr std::int64_t kSize = 5 << 20;
  const Captured step = start_capture();
  Buffer<Row> first;
  {
    const Capture::Branch branch(*step.backend);
    first = step.capture->borrow(kSize, *step.backend);
    step.backend->zero(first.data(), 2 * sizeof(Row));
    EXPECT_NE(step.capture->borrow(kSize, *step.backend).data(), first.data());
    step.capture->give_back(first);
  }
  const Capture::Branch branch(*step.backend);
  const Buffer<Row> second = step.capture->borrow(kSize, *step.backend);
  EXPECT_EQ(second.data(), first.data());
  const Buffer<Row> seven = step.backend->to_device(std::vector<Row>{7});
  step.backend->run(CopyMatrices{{seven.data(), DType::kInt32}, {second.data(), DType::kInt32}}, 1);
  replay(step);
  EXPECT_EQ(backend_->fetch(second.data()), 7);
}

VOXACT_ON_EACH_DEVICE(Captures);

}  // namespace
}  // namespace voxact::test
