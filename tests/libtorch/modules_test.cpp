#include "voxact/libtorch/modules.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>

namespace voxact::libtorch {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using torch::Tensor;

Tensor random_cells(std::int64_t count) { return torch::randint(4, {count, 4}, torch::kInt32); }

Tensor leaf(torch::IntArrayRef shape) {
  return torch::randn(shape, torch::kFloat64).requires_grad_();
}

/// Along a random direction, against a central difference.
void expect_gradients(const std::vector<Tensor>& inputs, const std::function<Tensor()>& function) {
  const auto loss = [&] { return function().sin().sum(); };
  const std::vector<Tensor> gradients = torch::autograd::grad({loss()}, inputs);
  const torch::NoGradGuard no_gradient;
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    const Tensor step = 1e-6 * torch::randn_like(inputs[at]);
    inputs[at].add_(step);
    const Tensor above = loss();
    inputs[at].sub_(2 * step);
    const auto change = (above - loss()).item<double>() / 2;
    inputs[at].add_(step);
    EXPECT_NEAR((gradients[at] * step).sum().item<double>(), change, 1e-6 * std::abs(change)) << at;
  }
}

TEST(LibTorch, ConvMatchesDenseConvolution) {
  torch::manual_seed(0);
  const SparseTensor x = sparse_tensor(torch::randn({99, 4}), random_cells(99));
  Conv layer(4, 6, ConvOptions{.bias = true, .groups = 2});
  const std::vector<Tensor> lanes = x.coordinates().to(torch::kInt64).unbind(1);
  const std::vector<torch::indexing::TensorIndex> cells(lanes.begin(), lanes.end());
  const Tensor grid = torch::zeros({4, 4, 4, 4, 4}).index_put_(cells, x.features);
  const Tensor weight = layer->weight.view({3, 3, 3, 2, 6}).permute({4, 3, 2, 1, 0});
  const Tensor dense = torch::conv3d(grid.movedim(4, 1), weight, layer->bias, 1, 1, 1, 2);
  EXPECT_TRUE(layer(x).features.allclose(dense.movedim(1, 4).index(cells), 1e-5, 1e-5));
}

TEST(LibTorch, GradientsMatchFiniteDifferences) {
  torch::manual_seed(0);
  const Tensor cells = random_cells(150);
  const Tensor features = leaf({150, 4});
  const Tensor down = leaf({8, 2, 6});
  const Tensor up = leaf({8, 6, 4});
  for (const Reduction reduction : {Reduction::kSum, Reduction::kMean, Reduction::kMax}) {
    expect_gradients({features, down, up}, [&] {
      const SparseTensor x = sparse_tensor(features, cells, reduction);
      const SparseTensor coarse =
          pool(conv(x, down, {.size = 2, .stride = 2}, std::nullopt, 2), {}, reduction);
      const SparseTensor y =
          cat(x, x + conv(coarse, up, {.size = 2, .stride = 2, .transposed = true}));
      return torch::cat({slice_to_points(y, cells), global_pool(y, reduction).features}) / 10;
    });
  }
}

TEST(LibTorch, ClonesHaveTheirOwnParametersUnderPythonsNames) {
  const Conv layer(2, 3, ConvOptions{.bias = true});
  const BatchNorm norm(3);
  EXPECT_THAT(layer->named_parameters().keys(), ::testing::ElementsAre("weight", "bias"));
  const auto twin = std::dynamic_pointer_cast<ConvImpl>(layer->clone());
  const auto other = std::dynamic_pointer_cast<BatchNorm::ContainedType>(norm->clone());
  EXPECT_TRUE(twin->weight.equal(layer->weight));
  EXPECT_NE(twin->weight.data_ptr(), layer->weight.data_ptr());
  EXPECT_NE(other->weight.data_ptr(), norm->weight.data_ptr());
  EXPECT_EQ(other->weight.data_ptr(), other->parameters()[0].data_ptr());
}

TEST(LibTorch, BadInputIsNamed) {
  const SparseTensor x = sparse_tensor(leaf({9, 2}), random_cells(9));
  const Tensor weight = leaf({27, 2, 2});
  const auto fails = [](const char* part) {
    return ThrowsMessage<std::exception>(HasSubstr(part));
  };
  EXPECT_THAT([&] { conv(x.with_features(leaf({99, 2})), weight, {}); }, fails("99 rows"));
  EXPECT_THAT([&] { conv(x, weight.to(torch::kFloat32), {}); }, fails("float32"));
  EXPECT_THAT([&] { x + sparse_tensor(x.features, x.coordinates()); }, fails("two different"));
  EXPECT_THAT(
      [&] {
        torch::autograd::grad({conv(x, weight, {}).features.sum()}, {weight}, {}, true, true);
      },
      fails("second-order"));
}

}  // namespace
}  // namespace voxact::libtorch
