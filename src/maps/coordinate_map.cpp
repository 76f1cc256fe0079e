#include "voxact/coordinate_map.h"

#include "maps/cloud.h"
#include "maps/derived_sites.h"
#include "maps/site_steps.h"

namespace voxact {

using namespace detail;

int CoordinateMap::dimension() const { return sites_->dimension(); }
Device CoordinateMap::device() const { return sites_->device(); }
const std::vector<int>& CoordinateMap::stride() const { return sites_->stride(); }
std::int64_t CoordinateMap::identity() const { return sites_->identity(); }
std::int64_t CoordinateMap::capacity() const { return sites_->capacity(); }

std::int64_t CoordinateMap::fetch_rows(const Context& context) const {
  Checks("fetch_rows", context.device).on_device("the coordinates", device());
  if (sites_->is_counted()) return sites_->bound();
  const auto backend = make_backend(context, "fetch_rows");
  cloud_->fetch_pending(*backend);
  // The level that a pruned map came from is not in the pruned map's cloud.
  return sites_->fetch_rows(*backend);
}

void CoordinateMap::copy_coordinates(const TensorView& out, const Context& context) const {
  const Checks checks("copy_coordinates", context.device);
  const std::int64_t rows = fetch_rows(context);
  checks.output("out", out, {rows, 1 + dimension()}, "[rows, 1 + dimension]");
  checks.integer("out", out);
  const auto backend = make_backend(context, checks.operation());
  backend->run(ExportSites{sites_->view(*backend).table.sites, dimension(), as_matrix(out)}, rows);
}

void CoordinateMap::wait(const Context& context) const {
  Checks("wait", context.device).on_device("the coordinates", device());
  const auto backend = make_backend(context, "wait");
  cloud_->fetch_pending(*backend);
  cloud_->require_passed(*backend);
}

CoordinateMap output_coordinates(const CoordinateMap& input, const KernelShape& shape,
                                 const Context& context) {
  const Checks checks("output_coordinates", context.device);
  checks.on_device("the input coordinates", input.device());
  Cloud& cloud = Cloud::of(input);
  return cloud.handle(output_sites(cloud, Cloud::sites_of(input), shape, checks,
                                   *make_backend(context, checks.operation())));
}

}  // namespace voxact
