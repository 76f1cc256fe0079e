// The steps that put points into a limited number of voxels, each with a limited number of points.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "maps/link_steps.h"
#include "maps/site_steps.h"

namespace voxact::detail {

/// Stages each point's cell. One that is outside the grid, or not finite, is skipped.
struct StageInGrid {
  Staging staging;
  ConstMatrix points;
  int dimension;
  std::array<float, kLanes> low;
  std::array<float, kLanes> voxel_size;
  Site cells;

  VOXACT_HD void operator()(std::int64_t point, int /*plane*/) const {
    Site site;
    bool inside = true;
    VOXACT_UNROLL
    for (int lane = 1; lane < kLanes; ++lane) {
      if (lane > dimension) continue;
      const float cell =
          std::floor((points.load<float>(point, lane - 1) - low[lane]) / voxel_size[lane]);
      inside &= cell >= 0 && static_cast<double>(cell) < cells[lane];
      site[lane] = inside ? static_cast<std::int32_t>(cell) : 0;
    }
    inside ? staging.keep(point, site) : staging.skip(point);
  }
};

/// Items are voxels and points.
struct DescribeVoxels {
  SiteArray sites;
  Segments members;
  RowList voxel_of;
  Row voxels;
  Row most_points;
  int dimension;
  Matrix cells;
  Matrix counts;
  Matrix voxel_of_point;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    if (item < members.places) {
      voxel_of_point.store(item, 0, voxel_of[item] < voxels ? voxel_of[item] : kNoRow);
    }
    if (item >= voxels) return;
    const Row length = members.length(static_cast<Row>(item));
    counts.store(item, 0, length < most_points ? length : most_points);
    const Site site = sites[item];
    VOXACT_UNROLL
    for (int lane = 1; lane < kLanes; ++lane) {
      if (lane <= dimension) cells.store(item, lane - 1, site[lane]);
    }
  }
};

/// One item per voxel and channel.
struct FillVoxels {
  GroupedLinks members;
  ConstMatrix points;
  Matrix out;  ///< [place in a voxel, channel] of voxel 0.
  std::int64_t voxel_stride;
  Row most_points;
  std::int64_t channels;
  bool pads_with_mean;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const auto voxel = static_cast<Row>(item / channels);
    const std::int64_t channel = item % channels;
    Matrix own = out;
    own.data = static_cast<char*>(out.data) + voxel * voxel_stride * size_of(out.dtype);
    const Row first = members.targets.begin(voxel);
    const Row length = members.targets.length(voxel);
    double sum = 0;
    Row place = 0;
    for (; place < length && place < most_points; ++place) {
      const auto value = points.load<double>(members.source_at[first + place], channel);
      own.store(place, channel, value);
      sum += value;
    }
    const double padding = pads_with_mean ? sum / place : 0;
    for (; place < most_points; ++place) own.store(place, channel, padding);
  }
};

}  // namespace voxact::detail
