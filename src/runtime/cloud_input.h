// From a file's points to what the engine takes, a part at a time.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/field_scales.h"
#include "runtime/tiling/box.h"
#include "voxact/model.h"

namespace voxact::detail {

/// A record is a row of doubles: a point's place in its file, its batch index of 0, its position in
/// voxels, and its features.
struct RecordLayout {
  static constexpr int kPosition = 2;

  int axes;
  int channels;

  [[nodiscard]] int width() const { return kPosition + axes + channels; }
};

struct CloudRecipe {
  std::vector<double> voxel_sizes;  ///< Of x, y, z and time, or of the first of them.
  /// Names of the cloud's fields; "1" is a constant.
  std::vector<std::string> fields = {};
  std::map<std::string, double> scales = {};
  std::map<std::string, FieldRange> ranges = {};
};

/// Refuses a model that does not say how to voxelise a cloud.
CloudRecipe recipe_of(const ModelInfo& info, const std::map<std::string, double>& scales);

/// Makes a record of each point whose place and features are finite, and that the file does not
/// withhold.
class CloudInput {
 public:
  /// Only the fields of `header` are read.
  CloudInput(const PointCloud& header, CloudRecipe recipe);

  /// The records of the next points, which last until the next call.
  std::span<double> take(std::span<const double> values);

  [[nodiscard]] RecordLayout layout() const;
  /// The voxels of the records so far.
  [[nodiscard]] const Box& extent() const { return extent_; }
  /// Refuses fields that were on another scale than the example's.
  void require_known_scales() const;

 private:
  /// Absent for the constant.
  using Column = std::optional<std::size_t>;

  struct Checked {
    std::size_t channel;
    std::size_t column;
    ValueSample sample = {};
  };

  void find_columns(const PointCloud& header);
  void find_factors(const PointCloud& header);

  CloudRecipe recipe_;
  std::vector<std::string> names_;
  std::vector<std::size_t> axes_;
  std::vector<Column> channels_;
  Column withheld_;
  std::vector<std::optional<double>> factors_;  ///< By column.
  std::vector<Checked> checked_;
  std::int64_t seen_ = 0;
  Box extent_;
  std::vector<double> records_;
};

/// [usable points, 1 + axes], in voxels and in sample 0, moved to suit int32.
VOXACT_API std::vector<double> voxel_coordinates(const PointCloud& cloud,
                                                 const std::vector<double>& voxel_sizes);

}  // namespace voxact::detail
