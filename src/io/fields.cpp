#include "io/fields.h"

#include <algorithm>
#include <array>
#include <utility>

#include "io/lines.h"

namespace voxact::detail {
namespace {

constexpr auto kAliases = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"x", "easting east pos_x position_x x_coord coord_x x_m"},
    {"y", "northing north pos_y position_y y_coord coord_y y_m"},
    {"z", "elevation elev altitude height up pos_z position_z z_coord coord_z z_m"},
    {"intensity", "i remission reflectance reflectivity"},
    {"red", "r diffuse_red"},
    {"green", "g diffuse_green"},
    {"blue", "b diffuse_blue"},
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
  cloud.fields = {"x", "y", "z"};
  for (std::size_t at = 0; at < names.size(); ++at) {
    if (std::ranges::count(order, at) > 0) continue;
    const bool usable = !names[at].empty() && std::ranges::count(cloud.fields, names[at]) == 0;
    cloud.fields.push_back(usable ? names[at] : text("column", at + 1));
    order.push_back(at);
  }
  std::vector<double> row(order.size());
  for (auto first = cloud.values.begin(); first != cloud.values.end(); first += std::ssize(row)) {
    std::copy_n(first, row.size(), row.begin());
    std::ranges::transform(order, first, [&](std::size_t at) { return row[at]; });
  }
  return cloud;
}

}  // namespace voxact::detail
