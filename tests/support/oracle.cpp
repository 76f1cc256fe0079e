#include "support/oracle.h"

#include <map>
#include <random>
#include <set>

namespace voxact::test {

Points random_points(const RandomCloud& cloud) {
  std::mt19937 random(cloud.seed);
  Points points(cloud.points);
  for (Point& point : points) {
    point.push_back(static_cast<int>(random() % cloud.samples));
    for (int axis = 0; axis < cloud.dimension; ++axis) {
      point.push_back(static_cast<int>(random() % cloud.extent) - cloud.extent / 2);
    }
  }
  return points;
}

Points on_a_line(const std::vector<std::int64_t>& xs) {
  Points points;
  for (const std::int64_t x : xs) points.push_back({0, x, 0, 0});
  return points;
}

Points distinct(const Points& points) {
  std::set<Point> seen;
  Points result;
  for (const Point& point : points) {
    if (seen.insert(point).second) result.push_back(point);
  }
  return result;
}

Points rounded_down(const Points& points, const std::vector<int>& stride) {
  Points result = points;
  for (Point& point : result) {
    for (std::size_t axis = 0; axis < stride.size(); ++axis) {
      while (point[axis + 1] % stride[axis] != 0) --point[axis + 1];
    }
  }
  return distinct(result);
}

Table neighbours(const Points& inputs, const Points& outputs, const Offsets& offsets,
                 const std::vector<int>& scale) {
  std::map<Point, std::int64_t> row_of;
  for (const Point& point : inputs) row_of.emplace(point, row_of.size());
  Table table;
  for (const std::vector<int>& offset : offsets) {
    std::vector<std::int64_t>& rows = table.emplace_back();
    for (Point point : outputs) {
      for (std::size_t axis = 0; axis < scale.size(); ++axis) {
        point[axis + 1] += std::int64_t{offset[axis]} * scale[axis];
      }
      const auto found = row_of.find(point);
      rows.push_back(found == row_of.end() ? -1 : found->second);
    }
  }
  return table;
}

}  // namespace voxact::test
