#include "voxact/kernel_map.h"

#include "maps/checked_map.h"
#include "maps/cloud.h"
#include "maps/order_steps.h"
#include "maps/uncached_map.h"

namespace voxact {

using namespace detail;

namespace {

VerifiedMap map_between(const CoordinateMap& input, const CoordinateMap& output,
                        const KernelShape& shape, const Context& context, bool cached) {
  const Checks checks("kernel_map", context.device);
  check_sides(input, output, checks);
  const Cloud::Sites& from = Cloud::sites_of(input);
  const Cloud::Sites& onto = Cloud::sites_of(output);
  const Geometry geometry(shape, *from, *onto, checks);
  const auto backend = make_backend(context, checks.operation());
  const Clouds clouds{Cloud::of(input).weak_from_this(), Cloud::of(output).weak_from_this()};
  VerifiedMap map =
      cached ? Cloud::of(input).kernel_map(from, onto, clouds.output, geometry, *backend)
             : CheckedMap::verify(build_map(from, onto, geometry, *backend), *backend, clouds);
  if (context.verification == Verification::kFull) CheckedMap::of(map).require_passed(*backend);
  return map;
}

}  // namespace

int VerifiedMap::volume() const { return map_->volume(); }
std::int64_t VerifiedMap::input_identity() const { return map_->input().identity(); }
std::int64_t VerifiedMap::output_identity() const { return map_->output().identity(); }
std::string VerifiedMap::name() const { return map_->name(); }

std::int64_t VerifiedMap::fetch_pairs(const Context& context) const {
  Checks("fetch_pairs", context.device).on_device("the map", map_->output().device());
  return map_->fetch_pairs(*make_backend(context, "fetch_pairs"));
}

void VerifiedMap::copy_table(const TensorView& out, const Context& context) const {
  const Checks checks("copy_table", context.device);
  checks.on_device("the map", map_->output().device());
  const auto backend = make_backend(context, checks.operation());
  map_->require_passed(*backend);
  const Row rows = map_->output().fetch_rows(*backend);
  checks.output("out", out, {volume(), rows}, "[offsets, output rows]");
  checks.integer("out", out);
  backend->run(ExportTable{map_->layout(*backend), as_matrix(out)}, rows, volume());
}

VerifiedMap kernel_map(const CoordinateMap& input, const CoordinateMap& output,
                       const KernelShape& shape, const Context& context) {
  return map_between(input, output, shape, context, true);
}

VerifiedMap detail::uncached_kernel_map(const CoordinateMap& input, const CoordinateMap& output,
                                        const KernelShape& shape, const Context& context) {
  return map_between(input, output, shape, context, false);
}

}  // namespace voxact
