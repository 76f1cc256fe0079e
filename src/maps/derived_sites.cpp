#include "maps/derived_sites.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "core/group_by_key.h"
#include "maps/checked_links.h"
#include "maps/generate_steps.h"
#include "maps/relation_steps.h"

namespace voxact::detail {
namespace {

Candidates rounded_down(const SiteSet& source, const Window& window, Backend& backend) {
  Candidates candidates(source.bound(), source.dimension(), backend);
  backend.run(StageStrided{candidates.staging(), source.view(backend),
                           as_stride(window.output_stride), window.bounds},
              source.bound());
  return candidates;
}

Cloud::Sites strided_sites(const Cloud::Sites& source, const Window& window, const Checks& checks,
                           Backend& backend, Row most_rows) {
  const std::vector<int>& stride = window.output_stride;
  auto sites = std::make_shared<const SiteSet>(
      rounded_down(*source, window, backend),
      SiteSet::Lineage{SiteSet::Origin::kStrided, stride, source, window.bounds}, backend,
      most_rows);
  // The lowest int32 is a multiple of every power of two, so rounding down to one cannot pass it.
  if (backend.capture() != nullptr ||
      std::ranges::all_of(stride, [](unsigned length) { return std::has_single_bit(length); })) {
    return sites;
  }
  if (const auto row = sites->fetch_rejected(backend)) {
    checks.fail("row ", *row, " leaves int32 when it is rounded down to stride ",
                tuple_text(stride), "; shift the coordinates towards 0");
  }
  return sites;
}

/// Of a `value` that shares no factor with `modulus`.
int modular_inverse(std::int64_t value, std::int64_t modulus) {
  std::int64_t factor = 1;
  std::int64_t next_factor = 0;
  for (std::int64_t next = modulus; next != 0;) {
    factor = std::exchange(next_factor, factor - value / next * next_factor);
    value = std::exchange(next, value % next);
  }
  return static_cast<int>(floor_mod(factor, modulus));
}

GridHits hits_of(const Lattice& lattice, const Site& stride) {
  GridHits hits{stride, {}, {}, {}};
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto pitch = static_cast<int>(floor_mod(lattice.pitch[lane], stride[lane]));
    const int divisor = std::gcd(pitch, stride[lane]);
    hits.period[lane] = stride[lane] / divisor;
    hits.inverse[lane] = modular_inverse(pitch / divisor, hits.period[lane]);
    hits.most[lane] = (lattice.size[lane] - 1) / hits.period[lane] + 1;
  }
  return hits;
}

Cloud::Sites generated_sites(const Cloud::Sites& source, const Window& window, const Checks& checks,
                             Backend& backend, Row most_rows) {
  const bool waits = backend.capture() == nullptr;
  const Row rows = waits ? source->fetch_rows(backend) : source->bound();
  const Site stride = as_stride(window.output_stride);
  const GridHits hits = window.lattice ? hits_of(*window.lattice, stride) : GridHits{};
  const std::int64_t per_row =
      window.lattice ? capped_product(hits.most) : std::ssize(window.deltas) / window.dimension();
  if (per_row > kMaxRows / std::max(1, rows)) {
    checks.fail(rows, " rows that each reach ", per_row, " sites make more than the limit of ",
                kMaxRows, " candidates");
  }
  const std::int64_t count = rows * per_row;
  const Candidates candidates(count, source->dimension(), backend);
  const SiteSetView view = source->view(backend);
  if (window.lattice) {
    backend.run(StageWindows{candidates.staging(), view, *window.lattice, hits,
                             window.lattice->place_values(hits.most), static_cast<int>(per_row),
                             window.bounds},
                count);
  } else {
    const Buffer<Quad> deltas = backend.to_device(packed_deltas(window.deltas, window.dimension()));
    backend.run(StageGenerated{candidates.staging(),
                               view,
                               {deltas.data(), view.table.sites.wide},
                               static_cast<int>(per_row),
                               stride,
                               window.bounds},
                count);
  }
  auto sites = std::make_shared<const SiteSet>(
      candidates,
      SiteSet::Lineage{SiteSet::Origin::kGenerated, window.output_stride, source, window.bounds},
      backend, most_rows);
  if (const auto item = waits ? sites->fetch_rejected(backend) : std::nullopt) {
    checks.fail("row ", *item / per_row,
                " generates a coordinate outside int32; shift the coordinates towards 0");
  }
  return sites;
}

/// A set is as large as its candidates were many. Where most were repeats, and that is megabytes, a
/// copy of the right size is worth its four launches.
Cloud::Sites trimmed(const Cloud::Sites& sites, const Window& window, Backend& backend) {
  constexpr Row kManyCandidates = 1 << 18;
  if (sites->capacity() < kManyCandidates || sites->bound() > sites->capacity() / 4) return sites;
  return std::make_shared<const SiteSet>(
      rounded_down(*sites, window, backend),
      SiteSet::Lineage{SiteSet::Origin::kGenerated, sites->stride(), sites->source(),
                       window.bounds},
      backend);
}

}  // namespace

Cloud::Sites output_sites(Cloud& cloud, const Cloud::Sites& source, const KernelShape& shape,
                          const Checks& checks, Backend& backend, Row most_rows) {
  const Window window(shape, source->stride(), checks);
  const std::vector<int>& stride = window.output_stride;
  if (!shape.generative && stride == source->stride()) return source;
  if (!shape.generative && shape.transposed) {
    if (Cloud::Sites finer = source->ancestor(stride)) return finer;
    checks.fail(
        "a transposed layer returns to the coordinates that its input came from, but this "
        "input never had stride ",
        tuple_text(stride), "; give it output coordinates, or make it generative");
  }
  // Windows that are cells generate the rows that rounding down gives, in the same order.
  const bool rounds = !shape.generative ||
                      (shape.region == Region::kWindow && window.covers_cells && !shape.transposed);
  const Cloud::Recipe recipe = rounds           ? Cloud::kStrided
                               : window.lattice ? Cloud::kLattice
                                                : Cloud::kListed;
  CacheKey key{recipe, source->identity(), most_rows};
  key.insert(key.end(), stride.begin(), stride.end());
  append(key, window.bounds);
  if (!rounds && window.lattice) append(key, *window.lattice);
  if (!rounds) key.insert(key.end(), window.deltas.begin(), window.deltas.end());
  return cloud.derived(std::move(key), [&] {
    if (rounds) return strided_sites(source, window, checks, backend, most_rows);
    const Cloud::Sites sites = generated_sites(source, window, checks, backend, most_rows);
    return trimmed(sites, window, backend);
  });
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

IndexMap link_candidates(const SiteSet& sites, Row spare, Backend& backend) {
  const Buffer<Row>& row_of = sites.candidate_rows(backend);
  const auto count = static_cast<Row>(row_of.size());
  RawLinks raw{count, {count}, {spare + 1, backend.allocate<Row>(count)}};
  backend.run(SpareUnplaced{row_of.data(), spare, raw.targets.row_of.data()}, count);
  return CheckedLinks::verify(std::move(raw), backend);
}

}  // namespace voxact::detail
