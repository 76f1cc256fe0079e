#include <algorithm>
#include <iomanip>
#include <iostream>

#include "cli/commands.h"
#include "runtime/cloud_input.h"

namespace voxact::cli {
namespace {

std::int64_t count_pairs(const CoordinateMap& from, const CoordinateMap& onto,
                         const KernelShape& shape, const Context& context) {
  const VerifiedMap map = kernel_map(from, onto, shape, context);
  const std::int64_t rows = onto.fetch_rows(context);
  std::vector<int> table(map.volume() * rows);
  map.copy_table(make_view(table.data(), {map.volume(), rows}), context);
  return std::ssize(table) - std::ranges::count(table, -1);
}

void print_row(std::initializer_list<std::string> cells) {
  for (const std::string& cell : cells)
    std::cout << std::setw(&cell - cells.begin() < 2 ? 7 : 16) << cell;
  std::cout << '\n';
}

}  // namespace

int check(const CheckArguments& arguments) {
  const std::vector<double>& sizes = arguments.voxel_sizes;
  if (sizes.size() != 1 && sizes.size() != 3)
    throw InvalidArgument("--voxel-size takes one size or three");
  const PointCloud cloud = read_cloud(arguments.cloud, arguments.reading);
  const std::vector<double> coordinates =
      detail::voxel_coordinates(cloud, sizes.size() == 3 ? sizes : std::vector(3, sizes[0]));
  const std::int64_t points = std::ssize(coordinates) / 4;
  const Context context{.verification = Verification::kFull};
  CoordinateMap sites =
      insert_coordinates(make_view(coordinates.data(), {points, 4}), 1, context).map();
  std::cout << arguments.cloud.string() << ": " << grouped(points) << " points";
  if (points < cloud.points()) {
    std::cout << " (" << grouped(cloud.points() - points) << " more are not finite"
              << (cloud.find("withheld") ? " or are withheld)" : ")");
  }
  std::cout << " in " << grouped(sites.fetch_rows(context)) << " voxels of " << sizes[0];
  if (sizes.size() == 3) std::cout << ',' << sizes[1] << ',' << sizes[2];
  std::cout << "\n\n";

  const KernelShape halve{.size = 2, .stride = 2};
  std::int64_t total = 0;
  print_row({"level", "stride", "voxels", "size-3 pairs", "per voxel", "halving pairs",
             "doubling pairs"});
  for (int level = 0; level < arguments.levels; ++level) {
    const bool last = level + 1 == arguments.levels;
    const CoordinateMap coarse = last ? sites : output_coordinates(sites, halve, context);
    const std::int64_t rows = sites.fetch_rows(context);
    const std::int64_t near = count_pairs(sites, sites, {.size = 3}, context);
    const std::int64_t down = last ? 0 : count_pairs(sites, coarse, halve, context);
    const std::int64_t up =
        last ? 0
             : count_pairs(coarse, sites, {.size = 2, .stride = 2, .transposed = true}, context);
    const std::int64_t tenths = (20 * near + rows) / std::max<std::int64_t>(1, 2 * rows);
    print_row({std::to_string(level), std::to_string(sites.stride()[0]), grouped(rows),
               grouped(near), std::to_string(tenths / 10) + '.' + std::to_string(tenths % 10),
               last ? "-" : grouped(down), last ? "-" : grouped(up)});
    total += near + down + up;
    sites = coarse;
  }
  std::cout << "\nVerified " << 3 * arguments.levels - 2 << " kernel maps (" << grouped(total)
            << " pairs) at the full level: every index is in bounds and joins\n"
               "voxels that differ by its offset, and no pair is missing or repeated.\n";
  return 0;
}

}  // namespace voxact::cli
