#include "maps/derived_sites.h"

#include <algorithm>
#include <bit>

#include "core/group_by_key.h"
#include "maps/relation_steps.h"
#include "maps/site_steps.h"

namespace voxact::detail {

Cloud::Sites strided_sites(const Cloud::Sites& source, const std::vector<int>& stride,
                           const Checks& checks, Backend& backend, Row most_rows) {
  const Row rows = source->bound();
  const Candidates candidates(rows, source->dimension(), backend);
  backend.run(StageStrided{candidates.staging(), source->view(backend), as_stride(stride)}, rows);
  auto sites = std::make_shared<const SiteSet>(
      candidates, SiteSet::Lineage{SiteSet::Origin::kStrided, stride, source}, backend, most_rows);
  // The lowest int32 is a multiple of every power of two, so rounding down to one cannot pass it.
  if (backend.capture() != nullptr ||
      std::ranges::all_of(stride, [](unsigned step) { return std::has_single_bit(step); })) {
    return sites;
  }
  if (const auto row = sites->fetch_rejected(backend)) {
    checks.fail("row ", *row, " leaves int32 when it is rounded down to stride ",
                tuple_text(stride), "; shift the coordinates towards 0");
  }
  return sites;
}

Cloud::Sites generated_sites(const Cloud::Sites& source, const Geometry& geometry,
                             const Checks& checks, Backend& backend, Row most_rows) {
  const int volume = geometry.volume();
  const bool waits = backend.capture() == nullptr;
  const std::int64_t count =
      std::int64_t{waits ? source->fetch_rows(backend) : source->bound()} * volume;
  if (count > kMaxRows) {
    checks.fail(source->bound(), " rows at ", volume, " offsets make ", count,
                " candidates, but the limit is ", kMaxRows);
  }
  const Candidates candidates(count, source->dimension(), backend);
  const Buffer<Quad> deltas = backend.to_device(geometry.packed_deltas());
  const SiteSetView view = source->view(backend);
  backend.run(StageGenerated{.staging = candidates.staging(),
                             .source = view,
                             .deltas = {deltas.data(), view.table.sites.wide},
                             .volume = volume,
                             .stride = as_stride(geometry.output_stride)},
              count);
  auto sites = std::make_shared<const SiteSet>(
      candidates, SiteSet::Lineage{SiteSet::Origin::kGenerated, geometry.output_stride, source},
      backend, most_rows);
  if (const auto item = waits ? sites->fetch_rejected(backend) : std::nullopt) {
    checks.fail("row ", *item / volume, " at offset ", *item % volume,
                " generates a coordinate outside int32; shift the coordinates towards 0");
  }
  return sites;
}

Cloud::Sites sample_sites(const PaddedRows& rows, int dimension, Backend& backend, Row most_rows) {
  const auto keys = backend.allocate<std::uint32_t>(rows.bound);
  backend.run(KeySamples{rows, keys.data()}, rows.bound);
  const Grouping grouped = group_by_key(keys.data(), rows.bound, rows.count, 32, backend);
  const Candidates candidates(rows.bound, dimension, backend);
  backend.run(StageSamples{candidates.staging(), rows, grouped.keys.data()}, rows.bound);
  return std::make_shared<const SiteSet>(
      candidates, SiteSet::Lineage{SiteSet::Origin::kGenerated, std::vector(dimension, 1)}, backend,
      most_rows);
}

}  // namespace voxact::detail
