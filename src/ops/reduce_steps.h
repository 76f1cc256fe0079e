// The steps that combine the features of points into those of voxels.
#pragma once

#include <cstdint>

#include "core/element.h"
#include "ops/first_broken.h"
#include "voxact/voxelize.h"

namespace voxact::detail {

/// Which voxel each point is in.
struct PointRows {
  const Row* row_of;
  Row points;
  Row rows;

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

/// The points of voxel r are members[starts[r]] to members[starts[r + 1] - 1], in point order.
struct Segments {
  Row* starts;
  const Row* members;
};

/// Marks where each run of equal rows ends. `starts` begins as zeros.
struct FindSegments {
  PointRows links;
  const std::uint32_t* grouped_rows;
  Segments segments;

  VOXACT_HD void operator()(std::int64_t place, int /*plane*/) const {
    const std::uint32_t row = grouped_rows[place];
    const bool last = place + 1 == links.points || grouped_rows[place + 1] != row;
    if (last && row < static_cast<std::uint32_t>(links.rows)) {
      segments.starts[row + 1] = static_cast<Row>(place + 1);
    }
  }
};

/// The segments tile the points, and each holds only its own voxel's, in rising order.
struct CheckSegments {
  PointRows links;
  const std::uint32_t* grouped_rows;
  Segments segments;
  FirstBroken* broken;

  VOXACT_HD void operator()(std::int64_t place, int /*plane*/) const {
    const std::uint32_t row = grouped_rows[place];
    bool good = links.joins(segments.members[place], row) &&
                row < static_cast<std::uint32_t>(links.rows) && segments.starts[row] <= place &&
                place < segments.starts[row + 1];
    good = good && (place == segments.starts[row] ||
                    (place > 0 && segments.members[place - 1] < segments.members[place]));
    // This item also answers for the segment that has its number.
    if (place < links.rows) {
      const Row begin = segments.starts[place];
      const Row end = segments.starts[place + 1];
      good = good && begin >= 0 && begin < end && end <= links.points;
    }
    if (!good) broken->report(place);
  }
};

/// One item per element of `out`.
struct ReduceSegments {
  Segments segments;
  Reduction reduction;
  ConstMatrix features;
  Matrix out;
  std::int64_t channels;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const std::int64_t row = item / channels;
    const std::int64_t channel = item % channels;
    const Row begin = segments.starts[row];
    const Row end = segments.starts[row + 1];
    auto result = features.load<double>(segments.members[begin], channel);
    for (Row place = begin + 1; place < end; ++place) {
      const auto value = features.load<double>(segments.members[place], channel);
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
