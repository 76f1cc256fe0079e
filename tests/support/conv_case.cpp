#include "support/conv_case.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace voxact::test {

std::vector<Path> ConvRig::paths(DType dtype) const {
  if (!on_gpu()) return {Path::kCpu, Path::kFallback};
  std::vector<Path> found;
  if (backend_->traits().has_wgmma && dtype != DType::kFloat64) found.push_back(Path::kWgmma);
  if (backend_->traits().has_mma_sync && dtype != DType::kFloat64) found.push_back(Path::kMmaSync);
  found.push_back(Path::kFallback);
  return found;
}

Tensor ConvRig::random(DType dtype, std::initializer_list<std::int64_t> shape) {
  std::mt19937 generator(++seed_);
  std::uniform_real_distribution<double> uniform(-1, 1);
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  std::vector<double> values(count);
  for (double& value : values) value = uniform(generator);
  return tensor(dtype, shape, values);
}

ConvCase ConvRig::make_case(const Layer& layer) {
  const int dimension = layer.cloud.dimension;
  const int stride = layer.shape.stride.values[0];
  const int grid = layer.shape.transposed ? stride : 1;
  const Points inputs = rounded_down(random_points(layer.cloud), std::vector(dimension, grid));
  return make_case(layer, sites(inputs, grid), inputs);
}

ConvCase ConvRig::make_case(const Layer& layer, const CoordinateMap& input, const Points& inputs) {
  const int dimension = input.dimension();
  const CoordinateMap output = output_coordinates(input, layer.shape, context_);
  const int scale = layer.shape.dilation.values[0] *
                    (layer.shape.transposed ? -output.stride()[0] : input.stride()[0]);
  const Table table = neighbours(inputs, points_of(output), kernel_offsets(layer.shape, dimension),
                                 std::vector(dimension, scale));
  const std::int64_t rows = std::ssize(table[0]);

  ConvCase made{input,
                output,
                kernel_map(input, output, layer.shape, context_),
                random(layer.dtype, {std::ssize(inputs), layer.in}),
                random(layer.dtype, {std::ssize(table), layer.in, layer.out}),
                tensor(layer.dtype, {rows, layer.out}),
                std::vector<double>(rows * layer.out)};
  auto& strides = made.weights.view.strides;
  if (layer.weights_out_in) strides = {strides[0], 1, layer.in};
  const std::vector<double> features = values_of(made.features);
  const std::vector<double> weights = values_of(made.weights);
  for (std::int64_t offset = 0; offset < std::ssize(table); ++offset) {
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::int64_t from = table[offset][row];
      for (int in = 0; from >= 0 && in < layer.in; ++in) {
        for (int out = 0; out < layer.out; ++out) {
          made.expected[row * layer.out + out] +=
              features[from * layer.in + in] *
              weights[offset * strides[0] + in * strides[1] + out * strides[2]];
        }
      }
    }
  }
  return made;
}

void ConvRig::expect_gradients(const Layer& layer, const ConvCase& made) {
  const Table table = table_of(made.map, made.output);
  const Tensor upstream = random(layer.dtype, {made.out.view.shape[0], layer.out});
  const std::vector<double> features = values_of(made.features);
  const std::vector<double> weights = values_of(made.weights);
  const std::vector<double> gradient = values_of(upstream);
  const auto& strides = made.weights.view.strides;
  std::vector<double> of_features(features.size());
  std::vector<double> of_weights(weights.size());
  for (std::size_t offset = 0; offset < table.size(); ++offset) {
    for (std::size_t row = 0; row < table[offset].size(); ++row) {
      const std::int64_t from = table[offset][row];
      for (int at = 0; from >= 0 && at < layer.in * layer.out; ++at) {
        const std::size_t weight = offset * layer.in * layer.out + at;
        const std::size_t feature = from * layer.in + at / layer.out;
        const double above = gradient[row * layer.out + at % layer.out];
        of_features[feature] += above * weights[offset * strides[0] + at / layer.out * strides[1] +
                                                at % layer.out * strides[2]];
        of_weights[weight] += above * features[feature];
      }
    }
  }

  for (const Path path : paths(layer.dtype)) {
    SCOPED_TRACE(detail::text(path_name(path), " ", layer.dtype, " ", layer.in, " to ", layer.out));
    const Tensor inputs = tensor(layer.dtype, {made.features.view.shape[0], layer.in});
    input_gradient(made.map,
                   {.features = upstream, .weights = made.weights, .out = inputs, .path = path},
                   context_);
    expect_close(inputs, of_features);
    // Unrounded, so that the sums themselves are held to the accumulator's precision.
    const Tensor sums =
        tensor(detail::accumulator_of(layer.dtype), {std::ssize(table), layer.in, layer.out});
    weight_gradient(made.map, {made.features, upstream, sums, path}, context_);
    expect_close(sums, of_weights);
  }
}

void ConvRig::expect_close(const Tensor& found, const std::vector<double>& expected) {
  constexpr std::array kTolerances{5e-4, 4e-3, 2e-6, 1e-14};
  const double tolerance = kTolerances.at(static_cast<std::size_t>(found.view.dtype));
  const std::vector<double> values = values_of(found);
  ASSERT_EQ(values.size(), expected.size());
  double error = 0;
  double norm = 0;
  double worst = 0;
  double largest = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    error += std::pow(values[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
    worst = std::max(worst, std::abs(values[i] - expected[i]));
    largest = std::max(largest, std::abs(expected[i]));
  }
  EXPECT_GT(norm, 0);
  EXPECT_LE(std::sqrt(error), tolerance * std::sqrt(norm));
  EXPECT_LE(worst, 2 * tolerance * largest);
}

}  // namespace voxact::test
