// Dense grids for recorded graphs. In a capture nothing here waits.
#pragma once

#include <memory>
#include <vector>

#include "maps/cloud.h"
#include "ops/grid_steps.h"

namespace voxact::detail {

/// The number of cells in `samples` grids of `size`, which must not pass the limit on rows.
Row count_cells(Row samples, const std::vector<int>& size, const Checks& checks);

/// Every cell as a site, sample after sample, with the last axis varying fastest.
Cloud::Sites grid_sites(Row samples, const std::vector<int>& size, const Checks& checks,
                        Backend& backend);

/// Where sites lie in a dense array. Its outermost axis is the sample.
struct GridLayout {
  static constexpr int kChannels = 0;

  std::vector<int> size;
  std::vector<int> origin;  ///< The coordinates of cell 0.
  std::vector<int> spacing;
  /// The array's other axes, outermost first: kChannels, and the sites' own from 1.
  std::vector<int> order;
};

/// Each cell's row. A site that repeats has its first.
class CellRows {
 public:
  /// A row outside the grid is an error, or in a capture an alarm.
  CellRows(const SiteSet& sites, Row samples, const GridLayout& layout, const Checks& checks,
           Backend& backend);

  /// Writes every element of `grid`, which is the array as a matrix of any width.
  void fill(const TensorView& features, const TensorView& grid, Backend& backend) const;
  /// The other way: gives each row its cell's channels. Rows with no cell are not written.
  void read(const TensorView& grid, const TensorView& features, Backend& backend) const;

 private:
  void copy(const TensorView& features, const TensorView& grid, bool fills, Backend& backend) const;

  Row cells_;
  Row inner_ = 1;  ///< The cells of the axes that come after the channels.
  Buffer<Row> marks_;
  std::unique_ptr<Fence> fence_;
};

/// From the cells of a grid of `source` to those of one of `target`. `taps` has a list for each
/// axis, whose cells lie within the two.
IndexMap tap_links(Row samples, const std::vector<int>& source, const std::vector<int>& target,
                   const std::vector<std::vector<Tap>>& taps, const Checks& checks,
                   Backend& backend);

}  // namespace voxact::detail
