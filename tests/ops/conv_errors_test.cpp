#include "support/conv_case.h"

namespace voxact::test {
namespace {

class ConvErrors : public ConvRig {
 protected:
  /// The spoilt call is refused and writes nothing, and the good one then works.
  template <class Matcher>
  void expect_refused(const std::function<void(Convolution&)>& spoil, const Matcher& matcher) {
    const ConvCase made = make_case({.in = 4, .out = 6, .cloud = {.points = 9, .extent = 50}});
    Convolution conv = made.on({});
    spoil(conv);
    EXPECT_THAT([&] { convolve(made.map, conv, context_); }, matcher);
    EXPECT_THAT(values_of(made.out), ::testing::Each(::testing::IsNan()));
    convolve(made.map, made.on({}), context_);
    expect_close(made.out, made.expected);
  }
};

TEST_P(ConvErrors, NameBothRowCounts) {
  expect_refused([](Convolution& conv) { --conv.features.shape[0]; },
                 fails_with("have 8 rows", "built for 9"));
  expect_refused([](Convolution& conv) { ++conv.out.shape[0]; }, fails_with("[9, 6], not [10, 6]"));
}

TEST_P(ConvErrors, NameTheShapes) {
  expect_refused([](Convolution& conv) { conv.features.shape[1] = 3; },
                 fails_with("3 channels", "[27, 4, 6]"));
  expect_refused([](Convolution& conv) { conv.weights.shape[0] = 8; },
                 fails_with("8 offsets", "has 27"));
  expect_refused([](Convolution& conv) { conv.weights.rank = 2; },
                 fails_with("weights must be", "not [27, 4]"));
  expect_refused([](Convolution& conv) { conv.weights.shape[2] = 0; },
                 fails_with("channels on each side"));
  expect_refused([](Convolution& conv) { conv.features.data = nullptr; },
                 fails_with("has no memory"));
  expect_refused([](Convolution& conv) { conv.epilogue.bias = conv.features; },
                 fails_with("bias", "[6], not [9, 4]"));
  expect_refused([](Convolution& conv) { conv.epilogue.residual = conv.features; },
                 fails_with("residual", "[9, 6], not [9, 4]"));
}

TEST_P(ConvErrors, NameBothDTypes) {
  expect_refused([](Convolution& conv) { conv.features.dtype = DType::kFloat64; },
                 fails_with("float64", "weights are float32"));
  expect_refused([](Convolution& conv) { conv.out.dtype = DType::kFloat16; },
                 fails_with("out is float16", "float32"));
  expect_refused([](Convolution& conv) { conv.features.dtype = DType::kInt32; },
                 fails_with("not int32"));
}

TEST_P(ConvErrors, NameBothDevices) {
  const Device other = on_gpu() ? Device::cpu() : Device::cuda();
  expect_refused([&](Convolution& conv) { conv.weights.device = other; },
                 fails_with("weights", "cpu", "cuda:0"));
}

TEST_P(ConvErrors, RefuseAnOutputThatOverlaps) {
  expect_refused([](Convolution& conv) { conv.features.data = conv.out.data; },
                 fails_with("shares memory with the features"));
  expect_refused([](Convolution& conv) { conv.epilogue.residual = conv.out; },
                 fails_with("shares memory with the residual"));
  expect_refused([](Convolution& conv) { conv.out.strides[0] = 5; },
                 fails_with("share memory with each other"));
  expect_refused([](Convolution& conv) { conv.out.strides = {1, 9}; }, fails_with("adjacent"));
}

TEST_P(ConvErrors, AllowFeaturesAndOutputSideBySide) {
  const CoordinateMap map = sites(on_a_line({0, 1, 3}));
  const Tensor both = tensor(DType::kFloat32, {3, 2}, {1, 0, 10, 0, 100, 0});
  TensorView left = both.view;
  left.shape[1] = 1;
  TensorView right = left;
  right.data = static_cast<float*>(left.data) + 1;
  convolve(kernel_map(map, map, {}, context_),
           {.features = left,
            .weights = tensor(DType::kFloat32, {27, 1, 1}, std::vector(27, 1.0)),
            .out = right},
           context_);
  EXPECT_THAT(values_of(both), ::testing::ElementsAre(1, 11, 10, 11, 100, 100));
}

VOXACT_ON_EACH_DEVICE(ConvErrors);

}  // namespace
}  // namespace voxact::test
