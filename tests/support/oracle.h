// What the right answers are, by the plainest means. Shares no code with the engine.
#pragma once

#include <cstdint>
#include <vector>

namespace voxact::test {

using Point = std::vector<std::int64_t>;  ///< (batch, x, y, ...)
using Points = std::vector<Point>;
using Table = std::vector<std::vector<std::int64_t>>;  ///< [offset][output row]
using Offsets = std::vector<std::vector<int>>;

struct RandomCloud {
  int points = 300;
  int dimension = 3;
  int extent = 10;  ///< Of a box round the origin.
  int samples = 2;
  unsigned seed = 1;
};

/// May repeat points.
Points random_points(const RandomCloud& cloud);

/// Points (0, x, 0, 0).
Points on_a_line(const std::vector<std::int64_t>& xs);

/// In order of first appearance.
Points distinct(const Points& points);

Points rounded_down(const Points& points, const std::vector<int>& stride);

/// The row of `inputs` at output + offset * scale, or -1.
Table neighbours(const Points& inputs, const Points& outputs, const Offsets& offsets,
                 const std::vector<int>& scale);

}  // namespace voxact::test
