// Trains a small U-Net to tell a floor from a wall, by their shape alone.
#include <torch/cuda.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/optim/adam.h>
#include <voxact/libtorch/modules.h>

#include <iostream>

namespace vx = voxact::libtorch;

struct Network : torch::nn::Module {
  torch::nn::Sequential stem =
      register_module("stem", torch::nn::Sequential(vx::Conv(1, 8), vx::BatchNorm(8), vx::ReLU()));
  torch::nn::Sequential detour = register_module(
      "detour", torch::nn::Sequential(
                    vx::Pool(voxact::Reduction::kMax), vx::Conv(8, 8), vx::ReLU(),
                    vx::Conv(8, 8, vx::ConvOptions{{.size = 2, .stride = 2, .transposed = true}})));
  vx::Linear head = register_module("head", vx::Linear(16, 2).ptr());

  torch::Tensor forward(const torch::Tensor& points) {
    const auto x = stem->forward<vx::SparseTensor>(
        vx::sparse_tensor(points.new_ones({points.size(0), 1}), points));
    return vx::slice_to_points(head->forward(vx::cat(x, detour->forward<vx::SparseTensor>(x))),
                               points);
  }
};

int main() try {
  torch::manual_seed(0);
  const torch::Device device = torch::cuda::is_available() ? torch::kCUDA : torch::kCPU;
  Network network;
  network.to(device);
  torch::optim::Adam optimizer(network.parameters(), 0.02);
  double right = 0;
  for (int step = 0; step < 40; ++step) {
    // Rows are (batch, x, y, z). The floor has z = 0, and the wall x = 0.
    const torch::Tensor is_wall = torch::randint(2, {2000}, torch::kInt64).to(device);
    const torch::Tensor spread =
        torch::stack({0 * is_wall, 1 - is_wall, 1 + 0 * is_wall, is_wall}, 1);
    const torch::Tensor scores = network.forward(30 * torch::rand({2000, 4}, device) * spread);
    optimizer.zero_grad();
    torch::cross_entropy_loss(scores, is_wall).backward();
    optimizer.step();
    right = (scores.argmax(1) == is_wall).to(torch::kFloat64).mean().item<double>();
  }
  std::cout << 100 * right << "% of the points are right, on " << device << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
