#include "support/every_call.h"

#include <cmath>

#include "support/rig.h"

namespace voxact::test {
namespace {

class EveryCall : public Rig {};

TEST_P(EveryCall, GivesInEachDTypeWhatTheCpuGivesInFloat64) {
  const std::vector<double> expected = make_every_call({}, true, DType::kFloat64);
  for (const auto& [dtype, tolerance] : {std::pair{DType::kFloat16, 4e-3},
                                         {DType::kBFloat16, 3e-2},
                                         {DType::kFloat32, 1e-5},
                                         {DType::kFloat64, 1e-13}}) {
    const std::vector<double> found = make_every_call(context_, true, dtype);
    ASSERT_EQ(found.size(), expected.size());
    std::size_t wrong = 0;
    for (std::size_t at = 0; at < found.size(); ++at)
      wrong += static_cast<std::size_t>(
          !(std::abs(found[at] - expected[at]) <= tolerance * (1 + std::abs(expected[at]))));
    EXPECT_EQ(wrong, 0) << dtype;
  }
}

VOXACT_ON_EACH_DEVICE(EveryCall);

}  // namespace
}  // namespace voxact::test
