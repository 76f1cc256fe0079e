// The step that casts many tensors at once.
#pragma once

#include <array>
#include <cstdint>

#include "core/packs.h"
#include "core/segments.h"

namespace voxact::detail {

/// The axes are in the order of the destination's memory.
struct CastEntry {
  struct Axis {
    std::int64_t size;
    std::int64_t from_stride;
    std::int64_t to_stride;
  };

  ConstMatrix from;  ///< As a vector with a stride of 1.
  Matrix to;
  std::array<Axis, kMaxRank> axes;
  std::int64_t elements;
  /// Both are aligned to packs, and their elements lie with no gaps and in the same order.
  bool flat;
};

/// One item per run of elements.
struct CastRuns {
  static constexpr int kRun = 8;

  const CastEntry* entries;
  const std::int64_t* first_items;  ///< Of each entry.
  Row count;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const Row index = first_not_below(first_items, count, item + 1) - 1;
    const CastEntry& entry = entries[index];
    const std::int64_t first = (item - first_items[index]) * kRun;
    const std::int64_t left = entry.elements - first;
    if (entry.flat && left >= kRun && entry.from.dtype == DType::kFloat32) {
      if (entry.to.dtype == DType::kFloat16) return narrow<Float16>(entry, first);
      if (entry.to.dtype == DType::kBFloat16) return narrow<BFloat16>(entry, first);
    }
    VOXACT_KEEP_LOOP
    for (int lane = 0; lane < kRun && lane < left; ++lane) copy(entry, first + lane);
  }

 private:
  template <class E>
  static VOXACT_HD void narrow(const CastEntry& entry, std::int64_t first) {
    const auto* const from = reinterpret_cast<const Pack*>(&entry.from.at<float>(first, 0));
    *reinterpret_cast<Pack*>(&entry.to.at<E>(first, 0)) = Values<E>::of_numbers(from).rounded();
  }

  static VOXACT_HD void copy(const CastEntry& entry, std::int64_t element) {
    std::int64_t from = entry.flat ? element : 0;
    std::int64_t to = from;
    VOXACT_KEEP_LOOP
    for (int at = kMaxRank - 1; at >= 0 && !entry.flat; --at) {
      const CastEntry::Axis& axis = entry.axes[at];
      const std::int64_t index = element % axis.size;
      element /= axis.size;
      from += index * axis.from_stride;
      to += index * axis.to_stride;
    }
    entry.to.store(to, 0, entry.from.load<double>(from));
  }
};

}  // namespace voxact::detail
