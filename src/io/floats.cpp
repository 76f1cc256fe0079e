// A .bin file is float32 values and nothing else, so its width has to be given or inferred.
#include <algorithm>
#include <cmath>

#include "io/fields.h"
#include "io/file.h"
#include "io/formats.h"
#include "io/records.h"

namespace voxact::detail {
namespace {

constexpr Scalar kFloat{'f', 4};

/// The file as rows of `width`.
struct Table {
  std::string_view bytes;
  std::int64_t width;

  [[nodiscard]] bool is_whole() const { return std::ssize(bytes) % (4 * width) == 0; }
  [[nodiscard]] std::int64_t rows() const { return std::ssize(bytes) / (4 * width); }
  [[nodiscard]] double at(std::int64_t row, int column) const {
    return kFloat.load(&bytes[4 * (row * width + column)]);
  }

  /// NaN passes.
  [[nodiscard]] bool lies_within(int column, double most, bool whole = false) const {
    for (std::int64_t row = 0; row < rows(); ++row) {
      const double value = at(row, column);
      if (value < 0 || value > most || (whole && value > std::floor(value))) return false;
    }
    return true;
  }

  /// Of x, y and z in every `nth` row: the mean distance from 0.
  [[nodiscard]] double reach(int first, int nth) const {
    double sum = 0;
    for (std::int64_t row = first; row < rows(); row += nth) {
      const double distance = std::hypot(at(row, 0), at(row, 1), at(row, 2));
      if (std::isfinite(distance)) sum += distance;
    }
    return sum * nth / static_cast<double>(rows());
  }

  /// Wider records, cut into rows of this width, give two or three kinds of row in turn.
  [[nodiscard]] bool alternates() const {
    if (rows() < 60) return false;
    const auto [near2, far2] = std::minmax({reach(0, 2), reach(1, 2)});
    const auto [near3, far3] = std::minmax({reach(0, 3), reach(1, 3), reach(2, 3)});
    return far2 > 2 * near2 || far3 > 2 * near3;
  }

  /// If all its values lay from 0 to 1, any width would pass for KITTI's.
  [[nodiscard]] bool is_kitti() const {
    if (width != 4 || !is_whole() || !lies_within(3, 1)) return false;
    return rows() == 0 ||
           (!(lies_within(0, 1) && lies_within(1, 1) && lies_within(2, 1)) && !alternates());
  }

  [[nodiscard]] bool is_nuscenes() const {
    if (width != 5 || rows() == 0 || !is_whole()) return false;
    return lies_within(3, 255) && lies_within(4, 127, true) && !lies_within(0, 255, true) &&
           !alternates();
  }
};

int width_of(std::string_view bytes) {
  const bool kitti = Table{bytes, 4}.is_kitti();
  if (kitti != Table{bytes, 5}.is_nuscenes()) return kitti ? 4 : 5;
  std::vector<int> possible;
  for (int width = 3; width <= 12; ++width) {
    if (Table{bytes, width}.is_whole()) possible.push_back(width);
  }
  refuse(
      "its columns cannot be told: it is not plainly KITTI's (4, the last from 0 to 1) or "
      "nuScenes' (5, the last a ring). Give the float32 values per point with --columns",
      possible.empty() ? "" : "; its size allows " + tuple_text(possible));
}

}  // namespace

PointCloud parse_floats(std::string_view bytes, std::optional<int> columns) {
  if (columns && (*columns < 3 || *columns > kMaxFields)) {
    refuse("--columns must be 3 to ", kMaxFields, ", not ", *columns);
  }
  if (bytes.size() % 4 != 0)
    refuse("it has ", bytes.size(), " bytes, which are not whole float32 values");
  const Table table{bytes, columns ? *columns : width_of(bytes)};
  if (!table.is_whole()) {
    refuse("its ", bytes.size() / 4, " values are not whole points of ", table.width,
           "; check --columns");
  }
  std::vector<Column> layout;
  layout.reserve(table.width);
  for (int index = 0; index < table.width; ++index) {
    layout.push_back({name_by_place(index), kFloat, 4 * index, 4 * table.width});
  }
  const bool nuscenes = table.is_nuscenes();
  if (nuscenes || table.width == 4) layout[3].name = "intensity";
  if (nuscenes) layout[4].name = "ring";
  const char* const format = nuscenes           ? "nuScenes .bin"
                             : table.is_kitti() ? "KITTI .bin"
                                                : "float32 .bin";
  return decode(format, bytes, table.rows(), layout);
}

}  // namespace voxact::detail
