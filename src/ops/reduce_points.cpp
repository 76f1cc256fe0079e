#include <bit>

#include "core/group_by_key.h"
#include "core/step.h"
#include "maps/cloud.h"
#include "voxact/voxelize.h"

namespace voxact {

using namespace detail;

void Voxels::reduce(const ConstTensorView& features, Reduction reduction, const TensorView& out,
                    const Context& context) const {
  const Checks checks("voxel features", context.device);
  checks.on_device("the voxels", map_.device());
  checks.tensor("the features", features, 2, "[points, channels]");
  if (features.shape[0] != points()) {
    checks.fail("the features have ", features.shape[0], " rows but there are ", points(),
                " points; give one row for each");
  }
  if (reduction != Reduction::kFirst) checks.floating("the features", features);
  const auto rows = static_cast<Row>(map_.fetch_rows(context));
  const std::int64_t channels = features.shape[1];
  checks.output("out", out, {rows, channels}, "[voxels, channels]");
  if (out.dtype != features.dtype) {
    checks.fail("out is ", out.dtype, " but the features are ", features.dtype);
  }
  checks.disjoint(out, "the features", features);
  if (rows == 0) return;

  const auto backend = make_backend(context);
  const SiteSet& sites = *Cloud::sites_of(map_);
  const PointRows links{sites.candidate_rows(*backend), static_cast<Row>(points()), rows};
  const auto broken = backend->allocate_zeros<FirstBroken>(1);
  if (reduction == Reduction::kFirst) {
    const Row* const first_of = sites.first_candidates(*backend);
    backend->run(CheckFirstPoints{links, first_of, broken.data()}, rows);
    require_intact(broken.data(), "the list of first points", *backend);
    backend->run(TakeFirst{first_of, as_matrix(features), as_matrix(out), channels},
                 rows * channels);
    return;
  }

  const Grouping grouped =
      group_by_key(reinterpret_cast<const std::uint32_t*>(links.row_of), links.points, nullptr,
                   static_cast<int>(std::bit_width(static_cast<unsigned>(rows - 1))), *backend);
  const auto starts = backend->allocate_zeros<Row>(rows + 1);
  const Segments segments{starts.data(), grouped.items.data()};
  backend->run(FindSegments{links, grouped.keys.data(), segments}, links.points);
  backend->run(CheckSegments{links, grouped.keys.data(), segments, broken.data()}, links.points);
  require_intact(broken.data(), "the grouping of points by voxel", *backend);
  backend->run(ReduceSegments{segments, reduction, as_matrix(features), as_matrix(out), channels},
               rows * channels);
}

}  // namespace voxact
