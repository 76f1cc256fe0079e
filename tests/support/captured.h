// Work that is captured once, over rows that only the device counts, and replayed for any count.
#pragma once

#include <memory>
#include <vector>

#include "core/capture.h"
#include "support/conv_case.h"
#include "support/listed_work.h"

namespace voxact::test {

/// A CUDA graph, or its stand-in on the CPU.
struct Captured {
  std::shared_ptr<detail::Capture> capture;
  Context context;
  std::unique_ptr<detail::Backend> backend;
};

/// Points in memory for `capacity` of them.
struct PaddedPoints {
  Tensor coordinates;
  Tensor count;

  [[nodiscard]] const detail::Row* live() const {
    return static_cast<const detail::Row*>(count.view.data);
  }
};

class CapturedRig : public ConvRig {
 protected:
  Captured start_capture();
  /// Returns whether an alarm was raised.
  bool replay(const Captured& captured);

  PaddedPoints padded_points(std::int64_t capacity);
  void set_points(const PaddedPoints& padded, const Points& points);
  /// A row for each voxel, or with `repeats` for each point.
  static CoordinateMap padded_sites(const PaddedPoints& points, const Captured& captured,
                                    bool repeats = false);

  /// A slice of the columns of a wider matrix of NaN.
  Tensor slice(DType dtype, std::int64_t rows, std::int64_t columns);
  /// Writes `values` to the first rows of a matrix, and NaN to all the rest of its memory.
  void fill(const Tensor& matrix, const std::vector<double>& values = {});
  /// The same with random `rows`. Returns them as they were rounded.
  std::vector<double> fill_randomly(const Tensor& matrix, std::int64_t rows, unsigned seed,
                                    double mean = 0);
  /// The first `rows`. Expects all the rest of the matrix's memory to be NaN still.
  std::vector<double> live_values(const Tensor& matrix, std::int64_t rows);
  /// As `expect_close`, but the right values may be all 0, or none.
  void expect_near(DType dtype, const std::vector<double>& found,
                   const std::vector<double>& expected);

  ListedWork::Spy spy_ = [](const detail::Step& /*step*/) {};
};

}  // namespace voxact::test
