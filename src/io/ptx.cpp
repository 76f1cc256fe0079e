// Leica's PTX: scans that each have a size, a pose, and a line for every ray of their grid.
#include <array>
#include <limits>

#include "io/cells.h"
#include "io/formats.h"

namespace voxact::detail {
namespace {

/// A point is a row vector on its left, so the last row is the translation.
using Pose = std::array<std::array<double, 4>, 4>;

Words header_line(Lines& lines, std::size_t size) {
  const auto line = lines.next();
  if (!line) refuse("it is cut short within a scan's header");
  Words words = words_of(*line);
  if (words.size() != size) {
    lines.fail("there are ", words.size(), " values, but this line of a scan's header has ", size,
               "; check each scan's columns and rows");
  }
  return words;
}

Pose pose_of(Lines& lines) {
  // The scanner's position and axes, which the matrix repeats.
  for (int line = 0; line < 4; ++line) {
    for (const std::string_view word : header_line(lines, 3)) static_cast<void>(lines.real(word));
  }
  Pose pose{};
  for (int row = 0; row < 4; ++row) {
    const Words words = header_line(lines, 4);
    for (int column = 0; column < 4; ++column) pose[row][column] = lines.real(words[column]);
    if (pose[row][3] != (row == 3 ? 1 : 0))
      lines.fail("the last column of a scan's matrix must be 0, 0, 0, 1; it may be transposed");
  }
  return pose;
}

void add_point(const Words& words, const Pose& pose, const Lines& lines, PointCloud& cloud) {
  if (cloud.fields.empty()) {
    if (words.size() != 3 && words.size() != 4 && words.size() != 7)
      lines.fail("there are ", words.size(), " values, but a PTX point has 3, 4 or 7");
    const Words names = words_of("x y z intensity red green blue");
    cloud.fields.assign(names.begin(), names.begin() + std::ssize(words));
  }
  if (words.size() != cloud.fields.size())
    lines.fail("there are ", words.size(), " values, but the first point has ",
               cloud.fields.size());
  const double x = lines.real(words[0]);
  const double y = lines.real(words[1]);
  const double z = lines.real(words[2]);
  // A ray with no return is written at the scanner itself.
  const bool returned = x != 0 || y != 0 || z != 0;
  for (int axis = 0; axis < 3; ++axis) {
    const double moved = x * pose[0][axis] + y * pose[1][axis] + z * pose[2][axis] + pose[3][axis];
    cloud.values.push_back(returned ? moved : std::numeric_limits<double>::quiet_NaN());
  }
  for (std::size_t at = 3; at < words.size(); ++at) cloud.values.push_back(lines.real(words[at]));
}

}  // namespace

PointCloud parse_ptx(std::string_view bytes) {
  const std::string plain = plain_text(bytes);
  Lines lines(plain);
  PointCloud cloud{"PTX", {}, {}};
  do {
    const std::int64_t columns = lines.count(header_line(lines, 1)[0]);
    const std::int64_t rows = lines.count(header_line(lines, 1)[0]);
    const Pose pose = pose_of(lines);
    for (std::int64_t found = 0; rows > 0 && found / rows < columns; ++found) {
      const auto line = lines.next();
      if (!line)
        refuse("it is cut short: a scan of ", columns, " by ", rows, " has ", found, " points");
      add_point(words_of(*line), pose, lines, cloud);
    }
  } while (Lines(lines).next());
  if (cloud.fields.empty()) cloud.fields = {"x", "y", "z"};
  return cloud;
}

}  // namespace voxact::detail
