#pragma once

#include <cstdint>

#include "maps/link_steps.h"

namespace voxact::detail {

/// The dot product of the two rows of each link.
struct DotLinks {
  RowList source_of;
  RowList target_of;
  ConstMatrix sources;
  ConstMatrix targets;
  std::int64_t channels;
  Matrix out;

  VOXACT_HD void operator()(std::int64_t link, int /*plane*/) const {
    out.dtype == DType::kFloat64 ? dot<double>(link) : dot<float>(link);
  }

 private:
  template <class T>
  VOXACT_HD void dot(std::int64_t link) const {
    const Row source = source_of[link];
    const Row target = target_of[link];
    T sum = 0;
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      sum += sources.load<T>(source, channel) * targets.load<T>(target, channel);
    }
    out.store(link, 0, sum);
  }
};

}  // namespace voxact::detail
