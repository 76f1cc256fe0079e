#include "options.h"

#include <utility>

namespace voxact::binding {

std::optional<Path> forced_path(std::int64_t path) {
  return path == -1 ? std::nullopt : std::optional(enumerator(path, Path::kDirect));
}

PathChoice& last_choice() {
  thread_local PathChoice choice{Path::kCpu, "no convolution has run on this thread"};
  return choice;
}

std::optional<RunningMoments> running_moments(const std::optional<Tensor>& mean,
                                              const std::optional<Tensor>& variance,
                                              const std::optional<Tensor>& batches,
                                              double momentum) {
  if (!mean || !variance) return std::nullopt;
  return RunningMoments{
      {write(*mean, "the running mean"), write(*variance, "the running variance")},
      momentum,
      write(batches, "the count of batches")};
}

std::vector<int> narrowed(const Ints& values) {
  for (const std::int64_t value : values) {
    if (!std::in_range<int>(value))
      throw InvalidArgument(std::to_string(value) +
                            " is outside int32, as no size, stride, dilation or offset may be");
  }
  return {values.begin(), values.end()};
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
  shape.region = enumerator(next(), Region::kCustom);
  shape.transposed = next() != 0;
  shape.generative = next() != 0;
  shape.size = next_list();
  shape.stride = next_list();
  shape.dilation = next_list();
  while (at < values.size()) shape.offsets.push_back(next_list());
  return shape;
}

}  // namespace voxact::binding
