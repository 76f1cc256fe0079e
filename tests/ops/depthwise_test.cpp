#include "support/conv_case.h"

namespace voxact::test {
namespace {

class Depthwise : public ConvRig {
 protected:
  /// The layer with a bias and a residual, and both gradients, against sums over the map's table.
  void check(DType dtype, int channels, const KernelShape& shape, const RandomCloud& cloud,
             bool channel_first = false) {
    SCOPED_TRACE(detail::text(dtype, ' ', channels));
    const CoordinateMap input = sites(random_points(cloud));
    const CoordinateMap output = output_coordinates(input, shape, context_);
    const VerifiedMap map = kernel_map(input, output, shape, context_);
    const Table table = table_of(map, output);
    const std::int64_t volume = map.volume();
    const std::int64_t inputs = input.fetch_rows(context_);
    const std::int64_t outputs = output.fetch_rows(context_);
    const Tensor features = random(dtype, {inputs, channels});
    const Tensor upstream = random(dtype, {outputs, channels});
    const Tensor bias = random(dtype, {channels});
    Tensor weights = random(dtype, {volume, 1, channels});
    auto& strides = weights.view.strides;
    if (channel_first) strides = {1, 1, volume};

    const std::vector<double> x = values_of(features);
    const std::vector<double> above = values_of(upstream);
    const std::vector<double> w = values_of(weights);
    const std::vector<double> b = values_of(bias);
    std::vector<double> sums = above;
    std::vector<double> of_features(x.size());
    std::vector<double> of_weights(w.size());
    for (std::int64_t at = 0; at < std::ssize(sums); ++at) {
      const std::int64_t channel = at % channels;
      sums[at] += b[channel];
      for (std::int64_t offset = 0; offset < volume; ++offset) {
        const std::int64_t from = table[offset][at / channels] * channels + channel;
        if (from < 0) continue;
        const double factor = w[offset * strides[0] + channel * strides[2]];
        sums[at] += x[from] * factor;
        of_features[from] += above[at] * factor;
        of_weights[offset * channels + channel] += above[at] * x[from];
      }
    }

    const Tensor out = tensor(dtype, {outputs, channels});
    convolve(map,
             {.features = features,
              .weights = weights,
              .out = out,
              .epilogue = {.bias = bias, .residual = upstream},
              .groups = channels},
             context_);
    expect_close(out, sums);
    const Tensor back = tensor(dtype, {inputs, channels});
    input_gradient(map, {.features = upstream, .weights = weights, .out = back, .groups = channels},
                   context_);
    expect_close(back, of_features);
    const Tensor totals = tensor(detail::accumulator_of(dtype), {volume, 1, channels});
    weight_gradient(
        map, {.features = features, .out_gradient = upstream, .out = totals, .groups = channels},
        context_);
    expect_close(totals, of_weights);
  }
};

/// Small enough for compute-sanitizer's racecheck.
TEST_P(Depthwise, MatchesTheTableWithEveryKernel) {
  for (const DType dtype : kDTypes) {
    for (const int channels : {4, 30, 40, 96, 128, 164})
      check(dtype, channels, {.size = {3, 3, 1}}, {.points = 150, .extent = 6});
  }
}

TEST_P(Depthwise, MatchesTheTableWhereRowsHaveManyPairsOrFew) {
  for (const DType dtype : {DType::kFloat16, DType::kFloat32}) {
    check(dtype, 12, {.size = 7}, {.points = 900, .extent = 8});
    check(dtype, 12, {.size = 7}, {.points = 900, .extent = 40}, true);
    check(dtype, 36, {.size = 3, .stride = 2}, {.points = 3000, .extent = 14});
    check(dtype, 8, {.size = 1}, {.points = 300, .extent = 14});
  }
}

VOXACT_ON_EACH_DEVICE(Depthwise);

}  // namespace
}  // namespace voxact::test
