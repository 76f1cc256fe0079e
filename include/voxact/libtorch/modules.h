// torch::nn modules. Their parameters have the names and layouts of `voxact.nn` in Python.
#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/pimpl.h>

#include <cmath>
#include <utility>

#include "voxact/libtorch/functions.h"

namespace voxact::libtorch {

struct ConvOptions {
  KernelShape shape = {};
  bool bias = false;
  int dimension = 3;
  int groups = 1;
};

/// Any convolution that a KernelShape describes, transposed ones too.
class ConvImpl : public torch::nn::Cloneable<ConvImpl> {
 public:
  ConvImpl(std::int64_t in_channels, std::int64_t out_channels, ConvOptions options = {})
      : in_channels_(in_channels), out_channels_(out_channels), options_(std::move(options)) {
    const int groups = options_.groups;
    if (in_channels < 1 || out_channels < 1 || groups < 1 || in_channels % groups != 0 ||
        out_channels % groups != 0) {
      throw InvalidArgument("Conv: the channel counts must be positive multiples of the groups");
    }
    ConvImpl::reset();
  }

  /// Uniform within 1 / sqrt(fan in), as in torch's dense convolution.
  void reset() override {
    const std::int64_t volume = std::ssize(kernel_offsets(options_.shape, options_.dimension));
    const std::int64_t width = in_channels_ / options_.groups;
    const double bound = 1 / std::sqrt(static_cast<double>(volume * width));
    weight = register_parameter(
        "weight", torch::empty({volume, width, out_channels_}).uniform_(-bound, bound));
    if (options_.bias)
      bias = register_parameter("bias", torch::empty({out_channels_}).uniform_(-bound, bound));
  }

  SparseTensor forward(const SparseTensor& x) {
    return finish(conv(x, weight, options_.shape, std::nullopt, options_.groups));
  }

  SparseTensor forward_onto(const SparseTensor& x, const CoordinateMap& onto) {
    return finish(conv(x, weight, options_.shape, onto, options_.groups));
  }

  torch::Tensor weight;
  torch::Tensor bias;

 private:
  [[nodiscard]] SparseTensor finish(const SparseTensor& y) const {
    return bias.defined() ? y.with_features(y.features + bias) : y;
  }

  std::int64_t in_channels_;
  std::int64_t out_channels_;
  ConvOptions options_;
};
TORCH_MODULE(Conv);

class PoolImpl : public torch::nn::Cloneable<PoolImpl> {
 public:
  explicit PoolImpl(Reduction reduction, KernelShape shape = {.size = 2, .stride = 2})
      : reduction_(reduction), shape_(std::move(shape)) {}

  void reset() override {}
  SparseTensor forward(const SparseTensor& x) { return pool(x, shape_, reduction_); }

 private:
  Reduction reduction_;
  KernelShape shape_;
};
TORCH_MODULE(Pool);

class GlobalPoolImpl : public torch::nn::Cloneable<GlobalPoolImpl> {
 public:
  explicit GlobalPoolImpl(Reduction reduction = Reduction::kMean) : reduction_(reduction) {}

  void reset() override {}
  SparseTensor forward(const SparseTensor& x) { return global_pool(x, reduction_); }

 private:
  Reduction reduction_;
};
TORCH_MODULE(GlobalPool);

/// One of torch's modules, on the features. It takes that module's arguments.
template <class Dense>
class OnFeaturesImpl : public Dense {
 public:
  using Dense::Dense;

  SparseTensor forward(const SparseTensor& x) {
    return x.with_features(Dense::forward(x.features));
  }

  /// Torch's would give the dense module.
  [[nodiscard]] std::shared_ptr<torch::nn::Module> clone(
      const std::optional<torch::Device>& device = std::nullopt) const override {
    auto twin = std::make_shared<OnFeaturesImpl>(*this);
    static_cast<Dense&>(*twin) = dynamic_cast<Dense&>(*Dense::clone(device));
    return twin;
  }
};

template <class Dense>
using OnFeatures = torch::nn::ModuleHolder<OnFeaturesImpl<Dense>>;
using BatchNorm = OnFeatures<torch::nn::BatchNorm1dImpl>;
using Linear = OnFeatures<torch::nn::LinearImpl>;
using ReLU = OnFeatures<torch::nn::ReLUImpl>;

}  // namespace voxact::libtorch
