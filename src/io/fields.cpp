#include "io/fields.h"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "io/lines.h"

namespace voxact {
namespace detail {
namespace {

constexpr auto kAliases = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"x", "easting east pos_x position_x x_coord xcoord coord_x x_m point_x"},
    {"y", "northing north pos_y position_y y_coord ycoord coord_y y_m point_y"},
    {"z",
     "elevation elev altitude height up pos_z position_z z_coord zcoord coord_z z_m point_z h"},
    {"intensity", "i remission reflectance reflectivity"},
    {"red", "r rf diffuse_red"},
    {"green", "g gf diffuse_green"},
    {"blue", "b bf diffuse_blue"},
    {"nx", "normal_x"},
    {"ny", "normal_y"},
    {"nz", "normal_z"},
});

std::string plain_name(std::string_view name) {
  name.remove_prefix(std::min(name.size(), name.find_first_not_of("#/ \t")));
  std::string plain = lower_case(trimmed(name.substr(0, name.find_first_of("(["))));
  std::ranges::replace_if(plain, [](unsigned char c) { return c <= ' ' || c == '-'; }, '_');
  std::ranges::replace_if(plain, [](unsigned char c) { return c > '~'; }, '?');
  // CloudCompare puts this before each field of its own.
  return plain.starts_with("scalar_") ? plain.substr(7) : plain;
}

}  // namespace

std::vector<std::string> usual_names(std::vector<std::string> names) {
  for (std::string& name : names) name = plain_name(name);
  for (const auto& [usual, aliases] : kAliases) {
    for (const std::string_view alias : words_of(aliases)) {
      if (std::ranges::count(names, usual) > 0) break;
      std::ranges::replace(names, alias, usual);
    }
  }
  return names;
}

bool is_usual(std::string_view name) {
  return std::ranges::any_of(kAliases, [&](const auto& entry) { return entry.first == name; });
}

std::string name_by_place(std::int64_t index) {
  return index < 3 ? std::string(1, "xyz"[index]) : text("column", index + 1);
}

PointCloud with_xyz_first(PointCloud cloud) {
  const std::vector<std::string> names = usual_names(cloud.fields);
  std::vector<std::size_t> order;
  for (const char* const axis : {"x", "y", "z"}) {
    if (const auto count = std::ranges::count(names, axis); count != 1) {
      refuse("it has ", count, " fields for ", axis, ", among ", shown(tuple_text(names)));
    }
    order.push_back(std::ranges::find(names, axis) - names.begin());
  }
  const std::vector<std::string> spellings = std::exchange(cloud.fields, {"x", "y", "z"});
  for (std::size_t at = 0; at < names.size(); ++at) {
    if (std::ranges::count(order, at) > 0) continue;
    const bool usable = !names[at].empty() && std::ranges::count(cloud.fields, names[at]) == 0;
    cloud.fields.push_back(usable ? names[at] : text("column", at + 1));
    order.push_back(at);
  }
  cloud.spellings.clear();
  for (const std::size_t at : order) {
    std::ranges::replace_if(
        cloud.spellings.emplace_back(spellings[at]), [](unsigned char c) { return c < ' '; }, ' ');
  }
  std::vector<double> row(order.size());
  for (auto first = cloud.values.begin(); first != cloud.values.end(); first += std::ssize(row)) {
    std::copy_n(first, row.size(), row.begin());
    std::ranges::transform(order, first, [&](std::size_t at) { return row[at]; });
  }
  return cloud;
}

std::size_t time_column(const PointCloud& cloud) {
  for (const std::string_view name : words_of("t time timestamp gps_time")) {
    if (const std::optional<std::size_t> column = cloud.find(name)) return *column;
  }
  refuse("the model's fourth axis is time, a field named t, time, timestamp or gps_time, but the ",
         "cloud has ", tuple_text(cloud.fields), "; name its columns with --fields");
}

}  // namespace detail

std::optional<std::size_t> PointCloud::find(std::string_view name) const {
  const auto place = [&](const std::vector<std::string>& names, std::string_view wanted,
                         const auto& change) -> std::optional<std::size_t> {
    const std::size_t at = std::ranges::find(names, wanted, change) - names.begin();
    return at < std::min(names.size(), fields.size()) ? std::optional(at) : std::nullopt;
  };
  const std::string plain = detail::plain_name(name);
  if (const auto at = place(fields, name, std::identity())) return at;
  if (const auto at = place(spellings, name, std::identity())) return at;
  if (const auto at = place(fields, plain, std::identity())) return at;
  if (const auto at = place(spellings, plain, detail::plain_name)) return at;
  // "height" is z only in a file that calls it so. Elsewhere it may be a height above the ground.
  const std::string usual = detail::usual_names({plain})[0];
  return detail::is_axis(usual) ? std::nullopt : place(fields, usual, std::identity());
}

}  // namespace voxact
