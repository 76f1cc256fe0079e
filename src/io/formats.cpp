#include "io/formats.h"

#include <algorithm>
#include <array>
#include <utility>

#include "io/lines.h"

namespace voxact::detail {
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
  Lines lines(bytes);
  while (const auto line = lines.next()) {
    if (!line->starts_with('#'))
      return line->starts_with("VERSION ") || line->starts_with("FIELDS ");
  }
  return false;
}

/// A pipe with no signature holds text, or else raw floats.
std::string extension_for_a_pipe(std::string_view start) {
  const bool utf16 = start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff");
  const auto is_control = [](unsigned char c) { return c < '\t' || (c > '\r' && c < '\x1a'); };
  return utf16 || std::ranges::none_of(start, is_control) ? ".txt" : ".bin";
}

}  // namespace

Source open_any(Bytes bytes, const std::optional<std::string>& extension,
                std::optional<int> columns) {
  const std::string first_bytes = bytes.read(0, 4096);
  std::string_view start = first_bytes;
  // Raw floats may begin with any short signature by chance, but not with a long one.
  const bool signed_as_another = std::ranges::any_of(
      kLongSignatures, [&](std::string_view signature) { return start.starts_with(signature); });
  if (extension == ".bin" && !signed_as_another) return open_floats(bytes, columns);
  if (start.empty()) refuse("it is empty");
  for (const auto& [signature, advice] : kUnsupported) {
    if (start.starts_with(signature)) refuse(advice);
  }
  if (start.starts_with("LASF")) return open_las(bytes);
  if (start.starts_with("\x93NUMPY")) return open_npy(bytes);
  if (start.starts_with("\xef\xbb\xbf")) {
    start.remove_prefix(3);
    bytes = bytes.part(3);
  }
  if (trimmed(Lines(start.substr(0, 16)).next().value_or("")) == "ply") return open_ply(bytes);
  if (lower_case(start.substr(0, 5)) == "ncols") {
    refuse(
        "it is an Esri grid of heights, not a list of points; convert it with `gdal_translate -of "
        "XYZ grid.asc points.xyz`");
  }
  if (is_pcd(start)) return open_pcd(bytes);
  const std::string kind = extension.value_or(extension_for_a_pipe(start));
  if (kind == ".bin") return open_floats(bytes, columns);
  for (const std::string_view known : words_of(".las .laz .npy .pcd .ply")) {
    if (kind == known) refuse("it does not begin as a ", known, " file does");
  }
  for (const std::string_view known :
       words_of(".asc .csv .pts .ptx .tsv .txt .xyz .xyzn .xyzrgb")) {
    if (kind != known) continue;
    const PointCloud cloud =
        kind == ".ptx" ? parse_ptx(bytes.read()) : parse_text(bytes.read(), kind);
    return in_memory(cloud);
  }
  refuse(
      "its format is unknown. The formats are KITTI and nuScenes .bin, NPY, PLY, PCD, LAS, LAZ, "
      "PTX, and text named .txt, .csv, .tsv, .xyz, .xyzn, .xyzrgb, .pts or .asc");
}

}  // namespace voxact::detail
