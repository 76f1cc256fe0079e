#include "maps/checked_links.h"
#include "maps/cloud.h"
#include "ops/reduce_steps.h"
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

  const auto backend = make_backend(context, checks.operation());
  if (reduction != Reduction::kFirst) {
    const IndexMap map = links(context);
    backend->run(ReducePoints{CheckedLinks::grouped(map, *backend), reduction, as_matrix(features),
                              as_matrix(out), channels},
                 rows * channels);
    return;
  }

  const SiteSet& sites = *Cloud::sites_of(map_);
  const PointRows row_of{sites.candidate_rows(*backend).data(), sites.capacity()};
  const Row* const first_of = sites.first_candidates(*backend).data();
  const auto broken = backend->allocate_zeros<FirstBroken>(1);
  backend->run(CheckFirstPoints{row_of, first_of, broken.data()}, rows);
  require_intact(broken.data(), "the list of first points", *backend);
  backend->run(TakeFirst{first_of, as_matrix(features), as_matrix(out), channels}, rows * channels);
}

}  // namespace voxact
