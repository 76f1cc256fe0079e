// The steps that put points into a limited number of voxels, each with a limited number of points.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "maps/link_steps.h"
#include "maps/relation_steps.h"

namespace voxact::detail {

/// Stages each point's cell. One that is outside the grid, or not finite, is skipped.
struct StageInGrid {
  Staging staging;
  ConstMatrix points;
  int dimension;
  std::array<float, kLanes> low;
  std::array<float, kLanes> voxel_size;
  Site cells;
  PaddedRows rows;  ///< With no coordinates, all are in sample 0. One in another is rejected.

  VOXACT_HD void operator()(std::int64_t point, int /*plane*/) const {
    if (!rows.has(point)) return staging.skip(point);
    if (rows.coordinates.data != nullptr && rows.coordinates.load<double>(point) != 0)
      return staging.reject(point);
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

/// Stages each point's voxel, on a grid with no edge.
struct StagePositions {
  StagePoints points;
  const Row* count;  ///< On the device.

  VOXACT_HD void operator()(std::int64_t point, int plane) const {
    point < *count ? points(point, plane) : points.staging.skip(point);
  }
};

/// Stages the rows that come first. One item for each that may be kept.
struct StageEarliest {
  Staging staging;
  SiteSetView source;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    row < *source.count ? staging.keep(row, source[row]) : staging.skip(row);
  }
};

/// Adds up the points that each voxel keeps, or counts them. One item per voxel and channel.
struct SumVoxels {
  GroupedLinks members;
  ConstMatrix points;
  Matrix out;
  Row most_points;
  int channels;
  bool counts;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const auto voxel = static_cast<Row>(item / channels);
    const std::int64_t channel = item % channels;
    const Row length = members.targets.length(voxel);
    const Row kept = length < most_points ? length : most_points;
    if (counts) return out.store(voxel, channel, kept);
    const Row first = members.targets.begin(voxel);
    double sum = 0;
    for (Row place = 0; place < kept; ++place)
      sum += points.load<double>(members.source_at[first + place], channel);
    out.store(voxel, channel, sum);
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
