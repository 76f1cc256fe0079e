// The moments of a convolution's result: those of each group of 64 positions while it is in the
// cache, and then their sum in the order of the groups, so no bit depends on the threads.
#pragma once

#include <algorithm>
#include <vector>

#include "core/backend.h"
#include "ops/conv_problem.h"

namespace voxact::detail {

template <class T>
class GroupMoments {
 public:
  GroupMoments(Row groups, int columns, Backend& backend)
      : columns_(columns),
        rows_(groups),
        cells_(backend.allocate<T>(std::int64_t{groups} * 2 * columns)) {}

  /// Takes the group's live rows, which lie `pitch` apart.
  void measure(Row group, const T* values, int rows, std::int64_t pitch) {
    rows_[group] = rows;
    if (rows == 0) return;
    T* const means = cells_of(group);
    T* const spreads = means + columns_;
    std::fill_n(means, 2 * columns_, T{0});
    for (const T* row = values; row < values + rows * pitch; row += pitch) {
      for (int column = 0; column < columns_; ++column) {
        const T distance = row[column] - values[column];
        means[column] += distance;
        spreads[column] += distance * distance;
      }
    }
    for (int column = 0; column < columns_; ++column) {
      const T shift = means[column] / static_cast<T>(rows);
      spreads[column] -= shift * means[column];
      means[column] = values[column] + shift;
    }
  }

  void combine(const ColumnMoments& out) const {
    std::vector<double> means(columns_);
    std::vector<double> spreads(columns_);
    double rows = 0;
    for (Row group = 0; group < std::ssize(rows_); ++group) {
      if (rows_[group] == 0) continue;
      const T* const own = cells_of(group);
      const double share = rows_[group] / (rows + rows_[group]);
      for (int column = 0; column < columns_; ++column) {
        const double distance = own[column] - means[column];
        means[column] += distance * share;
        spreads[column] += own[columns_ + column] + rows * share * distance * distance;
      }
      rows += rows_[group];
    }
    for (int column = 0; column < columns_; ++column) {
      out.mean.store(column, 0, means[column]);
      out.variance.store(column, 0,
                         spreads[column] < 0 ? 0 : spreads[column] / std::max(rows, 1.0));
    }
  }

 private:
  /// The means, and then the sums of squared distances from them.
  [[nodiscard]] T* cells_of(std::int64_t group) const {
    return cells_.data() + group * 2 * columns_;
  }

  int columns_;
  std::vector<int> rows_;
  Buffer<T> cells_;
};

}  // namespace voxact::detail
