#include "voxact/cloud_file.h"

#include <algorithm>
#include <array>
#include <utility>

#include "io/fields.h"
#include "io/formats.h"
#include "io/lines.h"

namespace voxact {
namespace detail {
namespace {

constexpr auto kUnsupported = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"ASTM-E57",
     "E57 is not supported; convert it with `pdal translate scan.e57 scan.las`, or save it as "
     "LAS or PLY from CloudCompare"},
    {"PK\3\4",
     "it is a ZIP archive, as .npz and .xlsx are. Unpack an .npz with `unzip`, or save its points "
     "with `numpy.save`, to get an .npy; save a workbook as .csv"},
    {"\x1f\x8b\x08", "it is compressed with gzip; unpack it"},
    {"version https://git-lfs", "it is a Git LFS pointer, not the data; run `git lfs pull`"},
});

constexpr auto kLongSignatures =
    std::to_array<std::string_view>({"\x93NUMPY", "ply\nformat", "ply\r\nformat", "# .PCD",
                                     "VERSION ", "ASTM-E57", "version https"});

bool is_pcd(std::string_view bytes) {
  Lines lines(bytes.substr(0, 4096));
  while (const auto line = lines.next()) {
    if (!line->starts_with('#'))
      return line->starts_with("VERSION ") || line->starts_with("FIELDS ");
  }
  return false;
}

PointCloud parse_any(std::string_view bytes, std::string_view extension,
                     const ReadOptions& options) {
  // Raw floats may begin with any short signature by chance, but not with a long one.
  const bool signed_as_another = std::ranges::any_of(
      kLongSignatures, [&](std::string_view start) { return bytes.starts_with(start); });
  if (extension == ".bin" && !signed_as_another) return parse_floats(bytes, options.columns);
  if (bytes.empty()) refuse("it is empty");
  for (const auto& [start, advice] : kUnsupported) {
    if (bytes.starts_with(start)) refuse(advice);
  }
  if (bytes.starts_with("LASF")) return parse_las(bytes);
  if (bytes.starts_with("\x93NUMPY")) return parse_npy(bytes);
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  if (trimmed(Lines(bytes.substr(0, 16)).next().value_or("")) == "ply") return parse_ply(bytes);
  if (lower_case(bytes.substr(0, 5)) == "ncols") {
    refuse(
        "it is an Esri grid of heights, not a list of points; convert it with `gdal_translate -of "
        "XYZ grid.asc points.xyz`");
  }
  if (is_pcd(bytes)) return parse_pcd(bytes);
  if (extension == ".ptx") return parse_ptx(bytes);
  for (const std::string_view known : words_of(".las .laz .npy .pcd .ply")) {
    if (extension == known) refuse("it does not begin as a ", known, " file does");
  }
  for (const std::string_view known : words_of(".asc .csv .pts .tsv .txt .xyz .xyzn .xyzrgb")) {
    if (extension == known) return parse_text(bytes, extension);
  }
  refuse(
      "its format is unknown. The formats are KITTI and nuScenes .bin, NPY, PLY, PCD, LAS, PTX, "
      "and text named .txt, .csv, .tsv, .xyz, .xyzn, .xyzrgb, .pts or .asc");
}

}  // namespace

PointCloud parse_cloud(std::string_view bytes, std::string_view extension,
                       const ReadOptions& options) {
  PointCloud cloud = with_xyz_first(parse_any(bytes, extension, options));
  if (const auto width = std::ssize(cloud.fields); options.columns && *options.columns != width) {
    refuse("--columns is ", *options.columns, ", but it gives the width of a raw .bin only. This ",
           cloud.format, " file states its own ", width, " fields, so leave the option out");
  }
  return cloud;
}

}  // namespace detail

PointCloud read_cloud(const std::filesystem::path& path, const ReadOptions& options) {
  return detail::with_file(path, [&](std::string_view bytes) {
    return detail::parse_cloud(bytes, detail::lower_case(path.extension().string()), options);
  });
}

}  // namespace voxact
