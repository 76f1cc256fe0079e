#pragma once

#include <cstdint>

#include "core/packs.h"

namespace voxact::detail {

/// Copies a matrix, or one per plane, to another layout or dtype. One item per element of `to`.
struct CopyMatrices {
  ConstMatrix from;
  Matrix to;
  std::int64_t columns = 1;
  /// What `from` has. The rest of `to` is filled with `padding`.
  std::int64_t from_rows = INT64_MAX;
  std::int64_t from_columns = INT64_MAX;
  float padding = 0;
  std::int64_t from_plane_stride = 0;
  std::int64_t to_plane_stride = 0;
  bool magnitudes = false;

  VOXACT_HD void operator()(std::int64_t item, int plane) const {
    const std::int64_t row = item / columns;
    const std::int64_t column = item - row * columns;
    ConstMatrix source = from;
    Matrix target = to;
    source.data =
        static_cast<const char*>(from.data) + plane * from_plane_stride * size_of(from.dtype);
    target.data = static_cast<char*>(to.data) + plane * to_plane_stride * size_of(to.dtype);
    if (row >= from_rows || column >= from_columns) return target.store(row, column, padding);
    if (size_of(from.dtype) == 8 || is_integer(from.dtype)) {
      copy<double>(source, target, row, column);
    } else {
      copy<float>(source, target, row, column);
    }
  }

 private:
  template <class T>
  VOXACT_HD void copy(const ConstMatrix& source, const Matrix& target, std::int64_t row,
                      std::int64_t column) const {
    const T value = source.load<T>(row, column);
    target.store(row, column, magnitudes && value < 0 ? -value : value);
  }
};

/// Copies a matrix of 2- or 4-byte elements, or one per plane, into dense rows of whole packs that
/// are padded with zeros. One item per pack.
struct PadRows {
  ConstPacked from;
  std::int64_t from_plane_stride;
  std::int64_t rows;
  int packs;
  Pack* to;

  VOXACT_HD void operator()(std::int64_t item, int plane) const {
    const PackOfRow at(item, packs);
    const int size = size_of(from.matrix.dtype);
    ConstPacked own = from;
    own.matrix.data = static_cast<const char*>(from.matrix.data) + plane * from_plane_stride * size;
    own.aligned &= from_plane_stride == 0;
    to[plane * rows * packs + item] =
        size == 2 ? own.load<Float16>(at.row, at.pack) : own.load<float>(at.row, at.pack);
  }
};

/// Copies a caller's points to where captured work reads them. One item per point, and at least
/// one.
struct StageInput {
  ConstMatrix coordinates;
  ConstMatrix features;
  Row points;
  int width;
  int channels;
  double* kept_coordinates;
  Matrix kept_features;
  Row* count;

  VOXACT_HD void operator()(std::int64_t point, int /*plane*/) const {
    if (point == 0) *count = points;
    if (point >= points) return;
    for (int lane = 0; lane < width; ++lane)
      kept_coordinates[point * width + lane] = coordinates.load<double>(point, lane);
    for (int channel = 0; channel < channels; ++channel)
      kept_features.store(point, channel, features.load<double>(point, channel));
  }
};

}  // namespace voxact::detail
