// The steps that combine the features of points into those of voxels.
#pragma once

#include <cstdint>

#include "core/element.h"
#include "maps/link_steps.h"
#include "voxact/voxelize.h"

namespace voxact::detail {

/// Which voxel each point is in.
struct PointRows {
  const Row* row_of;
  Row points;

  [[nodiscard]] VOXACT_HD bool joins(Row point, std::int64_t row) const {
    return point >= 0 && point < points && row_of[point] == row;
  }
};

struct CheckFirstPoints {
  PointRows links;
  const Row* first_of;
  FirstBroken* broken;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    if (!links.joins(first_of[row], row)) broken->report(row);
  }
};

/// One item per element of `out`. Copies bits, so it is exact for every dtype.
struct TakeFirst {
  const Row* first_of;
  ConstMatrix features;
  Matrix out;
  std::int64_t channels;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const std::int64_t row = item / channels;
    const std::int64_t channel = item % channels;
    const Row point = first_of[row];
    if (size_of(out.dtype) == 2) {
      out.at<std::uint16_t>(row, channel) = features.at<std::uint16_t>(point, channel);
    } else if (size_of(out.dtype) == 4) {
      out.at<std::uint32_t>(row, channel) = features.at<std::uint32_t>(point, channel);
    } else {
      out.at<std::uint64_t>(row, channel) = features.at<std::uint64_t>(point, channel);
    }
  }
};

/// One item per element of `out`.
struct ReducePoints {
  GroupedLinks points;
  Reduction reduction;
  ConstMatrix features;
  Matrix out;
  std::int64_t channels;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const std::int64_t row = item / channels;
    const std::int64_t channel = item % channels;
    const Row begin = points.targets.begin(static_cast<Row>(row));
    const Row end = points.targets.end(static_cast<Row>(row));
    if (begin == end) return;
    auto result = features.load<double>(points.source_at[begin], channel);
    for (Row place = begin + 1; place < end; ++place) {
      const auto value = features.load<double>(points.source_at[place], channel);
      if (reduction != Reduction::kMax) {
        result += value;
      } else if (value > result || value != value) {
        result = value;
      }
    }
    out.store(row, channel, reduction == Reduction::kMean ? result / (end - begin) : result);
  }
};

}  // namespace voxact::detail
