// A random convolution, and its float64 result.
#pragma once

#include <optional>
#include <vector>

#include "ops/conv_plan.h"
#include "support/rig.h"

namespace voxact::test {

struct Layer {
  DType dtype = DType::kFloat32;
  int in = 8;
  int out = 8;
  KernelShape shape = {};
  RandomCloud cloud = {};
  bool weights_out_in = false;
};

struct ConvCase {
  CoordinateMap input;
  CoordinateMap output;
  VerifiedMap map;
  Tensor features;
  Tensor weights;
  Tensor out;
  /// From the rounded operands, over the oracle's table.
  std::vector<double> expected;

  [[nodiscard]] Convolution on(std::optional<Path> path) const {
    return {.features = features, .weights = weights, .out = out, .path = path};
  }
};

class ConvRig : public Rig {
 protected:
  static constexpr std::array kDTypes{DType::kFloat16, DType::kBFloat16, DType::kFloat32,
                                      DType::kFloat64};

  /// Every path that this device has for `dtype`.
  [[nodiscard]] std::vector<Path> paths(DType dtype) const;

  Tensor random(DType dtype, std::initializer_list<std::int64_t> shape);
  ConvCase make_case(const Layer& layer);
  /// On `input`, whose rows are `inputs`, in place of the layer's own cloud.
  ConvCase make_case(const Layer& layer, const CoordinateMap& input, const Points& inputs);

  /// Both gradients on every path, against sums over the map's table.
  void expect_gradients(const Layer& layer, const ConvCase& made);

  /// Checks the relative norm of the error, and the largest error, against rounding to the dtype.
  void expect_close(const Tensor& found, const std::vector<double>& expected);

 private:
  unsigned seed_ = 0;
};

}  // namespace voxact::test
