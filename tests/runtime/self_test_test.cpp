// The self-test passes on a sound device, and sees each way in which a result can be wrong.
#include "runtime/self_test.h"

#include <set>

#include "runtime/self_test/trials.h"
#include "support/rig.h"

namespace voxact::test {
namespace {

using namespace detail;
using ::testing::HasSubstr;

class SelfTest : public Rig {
 protected:
  /// Of a trial that copies its input to its result, but with `spoil` on the side under test.
  std::string problem_after(DType dtype,
                            const std::function<void(TensorView&, TensorView&)>& spoil) {
    const Trial copy = [&](Bench& bench) {
      TensorView from =
          is_integer(dtype) ? bench.indices({50, 4}, 1 << 30) : bench.features({50, 4});
      TensorView to = bench.result("the copy", from.dtype, {50, 4});
      if (!bench.is_reference()) spoil(from, to);
      copy_matrix(from, to, bench.context());
    };
    return problem_with(copy, context_.device, {dtype});
  }
};

TEST_P(SelfTest, PassesForEveryFamily) {
  std::set<std::string> families;
  self_test(context_.device, [&](const FamilyTest& test) {
    families.insert(test.family);
    EXPECT_EQ(test.problem, "") << test.family << ' ' << test.variant;
  });
  EXPECT_THAT(families, ::testing::IsSupersetOf({"maps", "direct", "fallback", "pooling", "norms",
                                                 "points", "index lists", "exported models"}));
}

TEST_P(SelfTest, SeesWrongAndUnwrittenElements) {
  for (const DType dtype : {DType::kBFloat16, DType::kFloat64, DType::kInt32}) {
    EXPECT_EQ(problem_after(dtype, [](TensorView&, TensorView&) {}), "");
    EXPECT_THAT(problem_after(dtype, [](TensorView& from, TensorView&) { from.strides[0] = 0; }),
                HasSubstr("element 4 of the copy is "));
    EXPECT_THAT(problem_after(dtype, [](TensorView& from,
                                        TensorView& to) { from.shape[0] = to.shape[0] = 49; }),
                HasSubstr("element 196 of the copy is "));
  }
}

TEST_P(SelfTest, SeesAnotherShapeAndReportsAnError) {
  const Trial shorter = [](Bench& bench) { bench.result("it", {bench.is_reference() ? 3 : 2}); };
  EXPECT_EQ(problem_with(shorter, context_.device, {DType::kFloat32}),
            "it has the shape [2], not [3]");
  EXPECT_EQ(
      problem_after(DType::kFloat32, [](TensorView&, TensorView&) { throw DeviceError("lost"); }),
      "lost");
}

VOXACT_ON_EACH_DEVICE(SelfTest);

}  // namespace
}  // namespace voxact::test
