#include "maps/cloud.h"

#include <utility>

#include "maps/checked_map.h"

namespace voxact::detail {

CoordinateMap Cloud::found(Sites sites) { return {std::make_shared<Cloud>(), std::move(sites)}; }

CoordinateMap Cloud::handle(Sites sites) { return {shared_from_this(), std::move(sites)}; }

CoordinateMap Cloud::derived(const SiteSet& source, const std::vector<int>& stride,
                             const Deltas& recipe, const std::function<Sites()>& build) {
  const std::scoped_lock lock(mutex_);
  std::tuple key{source.identity(), stride, recipe};
  auto found = coordinates_.find(key);
  if (found == coordinates_.end()) found = coordinates_.emplace(std::move(key), build()).first;
  return handle(found->second);
}

VerifiedMap Cloud::kernel_map(const Sites& input, const Sites& output,
                              const std::weak_ptr<Cloud>& output_cloud, const Geometry& geometry,
                              Backend& backend) {
  const std::scoped_lock lock(mutex_);
  std::tuple key{input->identity(), output->identity(), geometry.deltas};
  if (const auto found = kernels_.find(key); found != kernels_.end()) return found->second.map;
  std::erase_if(kernels_, [](const auto& entry) { return entry.second.output_cloud.expired(); });
  VerifiedMap map = CheckedMap::verify(build_map(input, output, geometry, backend), backend,
                                       {weak_from_this(), output_cloud});
  kernels_.emplace(std::move(key), KernelEntry{map, output_cloud});
  return map;
}

std::vector<VerifiedMap> Cloud::kernel_maps() {
  const std::scoped_lock lock(mutex_);
  std::vector<VerifiedMap> maps;
  maps.reserve(kernels_.size());
  for (const auto& [key, entry] : kernels_) maps.push_back(entry.map);
  return maps;
}

void Cloud::fetch_counts(Backend& backend) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, sites] : coordinates_) sites->fetch_rows(backend);
}

void Cloud::require_passed(Backend& backend) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, entry] : kernels_) CheckedMap::of(entry.map).require_passed(backend);
}

void check_sides(const CoordinateMap& input, const CoordinateMap& output, const Checks& checks) {
  checks.on_device("the input coordinates", input.device());
  checks.on_device("the output coordinates", output.device());
  if (input.dimension() != output.dimension()) {
    checks.fail("the input coordinates have ", input.dimension(),
                " spatial axes but the output coordinates have ", output.dimension());
  }
}

}  // namespace voxact::detail
