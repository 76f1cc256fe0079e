// A .bin file is float32 values and nothing else, so its width has to be given or inferred.
#include <algorithm>
#include <array>
#include <cmath>

#include "io/fields.h"
#include "io/file.h"
#include "io/formats.h"
#include "io/records.h"

namespace voxact::detail {
namespace {

bool is_whole(const Bytes& bytes, std::int64_t width) { return bytes.size() % (4 * width) == 0; }

/// NaN passes.
bool lies_within(double value, double most, bool whole = false) {
  return !(value < 0 || value > most || (whole && value > std::floor(value)));
}

/// Whether all of the file's rows of `Width` pass `fits`, some row passes `tells`, and the rows do
/// not alternate: wider records, cut into rows of this width, give two or three kinds in turn.
template <std::size_t Width>
bool looks_like(const Bytes& bytes, const auto& fits, const auto& tells) {
  if (!is_whole(bytes, Width)) return false;
  bool told = false;
  std::array<double, 6> reach = {};  // Of every sixth row: the sum of the distances from 0.
  std::int64_t rows = 0;
  for (Cursor cursor(bytes); cursor.left() > 0; ++rows) {
    const auto row = number_at<std::array<float, Width>>(cursor.take(4 * Width), 0);
    if (!fits(row)) return false;
    told = told || tells(row);
    const double distance =
        std::sqrt(std::pow(row[0], 2) + std::pow(row[1], 2) + std::pow(row[2], 2));
    if (std::isfinite(distance)) reach[rows % 6] += distance;
  }
  const auto [near2, far2] =
      std::minmax({reach[0] + reach[2] + reach[4], reach[1] + reach[3] + reach[5]});
  const auto [near3, far3] =
      std::minmax({reach[0] + reach[3], reach[1] + reach[4], reach[2] + reach[5]});
  return told && (rows < 60 || (far2 <= 2 * near2 && far3 <= 2 * near3));
}

/// If all its values lay from 0 to 1, any width would pass for KITTI's.
bool is_kitti(const Bytes& bytes) {
  const auto fits = [](const auto& row) { return lies_within(row[3], 1); };
  const auto tells = [](const auto& row) {
    return !(lies_within(row[0], 1) && lies_within(row[1], 1) && lies_within(row[2], 1));
  };
  return bytes.size() == 0 || looks_like<4>(bytes, fits, tells);
}

bool is_nuscenes(const Bytes& bytes) {
  const auto fits = [](const auto& row) {
    return lies_within(row[3], 255) && lies_within(row[4], 127, true);
  };
  return looks_like<5>(bytes, fits,
                       [](const auto& row) { return !lies_within(row[0], 255, true); });
}

[[noreturn]] void refuse_width(const Bytes& bytes) {
  std::vector<int> possible;
  for (int width = 3; width <= 12; ++width) {
    if (is_whole(bytes, width)) possible.push_back(width);
  }
  refuse(
      "its columns cannot be told: it is not plainly KITTI's (4, the last from 0 to 1) or "
      "nuScenes' (5, the last a ring). Give the float32 values per point with --columns",
      possible.empty() ? "" : "; its size allows " + tuple_text(possible));
}

}  // namespace

Source open_floats(const Bytes& bytes, std::optional<int> columns) {
  if (columns && (*columns < 3 || *columns > kMaxFields)) {
    refuse("--columns must be 3 to ", kMaxFields, ", not ", *columns);
  }
  if (bytes.size() % 4 != 0)
    refuse("it has ", bytes.size(), " bytes, which are not whole float32 values");
  const bool kitti = columns.value_or(4) == 4 && is_kitti(bytes);
  const bool nuscenes = columns.value_or(5) == 5 && is_nuscenes(bytes);
  if (!columns && kitti == nuscenes) refuse_width(bytes);
  const int width = columns.value_or(kitti ? 4 : 5);
  if (!is_whole(bytes, width)) {
    refuse("its ", bytes.size() / 4, " values are not whole points of ", width,
           "; check --columns");
  }
  Layout layout;
  for (int index = 0; index < width; ++index) layout.add(name_by_place(index), {'f', 4});
  if (nuscenes || width == 4) layout.fields[3].name = "intensity";
  if (nuscenes) layout.fields[4].name = "ring";
  const char* const format = nuscenes ? "nuScenes .bin" : kitti ? "KITTI .bin" : "float32 .bin";
  return in_rows(format, layout, bytes.size() / layout.size, bytes);
}

}  // namespace voxact::detail
