#include "ops/fallback.h"

#include "maps/checked_map.h"
#include "support/conv_case.h"

namespace voxact::test {
namespace {

using namespace detail;

class Fallback : public ConvRig {
 protected:
  ConvProblem problem_of(const ConvCase& made) {
    const TensorView& weights = made.weights.view;
    return {.map = CheckedMap::of(made.map).layout(*backend_),
            .features = as_matrix(made.features.view).read_only(),
            .weights = {{weights.data, weights.dtype, weights.strides[1], 1}, weights.strides[0]},
            .out = as_matrix(made.out.view),
            .epilogue = {},
            .input_rows = made.features.view.shape[0],
            .in_channels = static_cast<int>(weights.shape[1]),
            .out_channels = static_cast<int>(weights.shape[2]),
            .allow_tf32 = false};
  }

  static Row rows_of(const ConvCase& made) { return static_cast<Row>(made.out.view.shape[0]); }
};

TEST_P(Fallback, WorksThroughAWorkspaceOfAnySize) {
  for (const std::int64_t workspace : {1, 100'000}) {
    const ConvCase made = make_case({.cloud = {.points = 1500}});
    convolve_fallback(problem_of(made), rows_of(made), *backend_, workspace);
    expect_close(made.out, made.expected);
  }
}

TEST_P(Fallback, AgreesWithEveryFusedPathAtTheFullLevel) {
  context_.verification = Verification::kFull;
  for (const DType dtype : kDTypes) {
    const ConvCase made = make_case({.dtype = dtype, .in = 200, .out = 40, .cloud = {.extent = 5}});
    for (const Path path : paths(dtype)) {
      for (const bool tf32 : {false, true}) {
        Convolution conv = made.on(path);
        conv.allow_tf32 = tf32;
        EXPECT_NO_THROW(convolve(made.map, conv, context_)) << path_name(path) << ' ' << dtype;
      }
    }
  }
}

TEST_P(Fallback, FindsOneWrongElement) {
  for (const DType dtype : kDTypes) {
    const ConvCase made = make_case({.dtype = dtype});
    for (const double error : {0.1, std::numeric_limits<double>::quiet_NaN()}) {
      std::vector<double> values = made.expected;
      values[17 * 8 + 3] += error;
      ConvCase spoilt = made;
      spoilt.out = tensor(dtype, {rows_of(made), 8}, values);
      EXPECT_THAT(
          [&] { compare_with_fallback(problem_of(spoilt), rows_of(made), "it", *backend_); },
          fails_with<VerificationError>("disagrees with the fallback at row 17, channel 3"));
    }
  }
}

VOXACT_ON_EACH_DEVICE(Fallback);

}  // namespace
}  // namespace voxact::test
