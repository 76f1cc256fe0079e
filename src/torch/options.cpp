#include "options.h"

#include <algorithm>
#include <utility>

namespace voxact::binding {

Options::Options(std::int64_t packed)
    : path((packed & 7) == 0 ? std::nullopt
                             : std::optional(enumerator((packed & 7) - 1, Path::kDirect))),
      full_verification((packed & 8) != 0),
      allow_tf32((packed & 16) != 0),
      out_first((packed & 32) != 0) {}

Context Options::context_on(Device device) const {
  Context context = binding::context_on(device);
  if (full_verification) context.verification = Verification::kFull;
  return context;
}

Epilogue terms_of(const std::optional<Tensor>& mean, const std::optional<Tensor>& variance,
                  const std::optional<Tensor>& scale, const std::optional<Tensor>& bias,
                  double epsilon, std::int64_t activation, double negative_slope,
                  const std::optional<Tensor>& residual) {
  return {.mean = read(mean, "the mean"),
          .variance = read(variance, "the variance"),
          .epsilon = epsilon,
          .scale = read(scale, "the scale"),
          .bias = read(bias, "the bias"),
          .residual = read(residual, "the residual"),
          .activation = enumerator(activation, Activation::kLeakyRelu),
          .negative_slope = negative_slope};
}

PathChoice& last_choice() {
  thread_local PathChoice choice{Path::kCpu, "no convolution has run on this thread"};
  return choice;
}

int narrowed(std::int64_t value) {
  if (!std::in_range<int>(value)) {
    throw InvalidArgument(std::to_string(value) +
                          " is outside int32, as no size, stride, dilation or offset may be");
  }
  return static_cast<int>(value);
}

std::vector<int> narrowed(const Ints& values) {
  std::vector<int> result(values.size());
  std::ranges::transform(values, result.begin(), [](std::int64_t x) { return narrowed(x); });
  return result;
}

KernelShape decode_shape(const Ints& encoded) {
  const std::vector<int> values = narrowed(encoded);
  std::size_t at = 0;
  const auto next = [&] {
    if (at == values.size()) throw InvalidArgument("the encoded kernel shape is cut short");
    return values[at++];
  };
  const auto next_list = [&] {
    std::vector<int> list;
    for (int left = next(); left > 0; --left) list.push_back(next());
    return list;
  };
  KernelShape shape;
  shape.region = enumerator(next(), Region::kWindow);
  shape.transposed = next() != 0;
  shape.generative = next() != 0;
  shape.samples = next();
  shape.size = next_list();
  shape.stride = next_list();
  shape.dilation = next_list();
  shape.padding = next_list();
  shape.bounds = next_list();
  while (at < values.size()) shape.offsets.push_back(next_list());
  return shape;
}

}  // namespace voxact::binding
