// A picture of a labelled cloud.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "voxact/cloud_file.h"

namespace voxact::cli {

/// Keeps the labels of evenly spaced points, as many as a picture can show.
class Preview {
 public:
  explicit Preview(std::int64_t points);

  /// The labels of the next points.
  void add(std::span<const std::int32_t> labels);
  /// Seen from above and one side, with a legend and a stamp. `classes` may be empty.
  [[nodiscard]] std::string as_png(CloudReader& cloud,
                                   const std::vector<std::string>& classes) const;

 private:
  std::int64_t step_;
  std::int64_t next_ = 0;
  std::vector<std::int32_t> labels_;
};

}  // namespace voxact::cli
