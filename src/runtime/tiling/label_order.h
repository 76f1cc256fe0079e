// Brings labels from the order of tiles back to the order of a file, in bounded memory.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/tiling/budget.h"
#include "runtime/tiling/spill.h"

namespace voxact::detail {

/// Labels wait on a shelf for each block of the file.
class LabelOrder {
 public:
  LabelOrder(std::int64_t points, const Budget& budget, Spill& spill);

  void add(std::span<const std::int64_t> points, std::span<const std::int32_t> labels);

  [[nodiscard]] bool is_finished() const { return next_ == blocks_.size(); }
  /// The next block's labels, with -1 for a point that got none.
  std::vector<std::int32_t> take();

 private:
  /// Pairs of a place in the block and a label.
  struct Block {
    Shelf stored;
    std::vector<double> pending = {};
  };

  std::int64_t points_;
  std::int64_t block_points_;
  std::vector<Block> blocks_;
  std::size_t most_pending_;
  std::size_t next_ = 0;
};

}  // namespace voxact::detail
