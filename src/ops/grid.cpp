#include "ops/grid.h"

#include <algorithm>
#include <ranges>

#include "core/capture.h"
#include "maps/checked_links.h"

namespace voxact::detail {
namespace {

constexpr std::int64_t kVerdictRows = sizeof(FirstBroken) / sizeof(Row);

Site with_batch(Row batch, const std::vector<int>& axes) {
  Site site = as_stride(axes);
  site[0] = batch;
  return site;
}

}  // namespace

Row count_cells(Row samples, const std::vector<int>& size, const Checks& checks) {
  std::int64_t cells = samples;
  for (const int length : size) {
    cells *= length;
    if (cells > kMaxRows) {
      checks.fail(samples, " samples of a grid of ", tuple_text(size),
                  " have more cells than the limit of ", kMaxRows);
    }
  }
  return static_cast<Row>(cells);
}

Cloud::Sites grid_sites(Row samples, const std::vector<int>& size, const Checks& checks,
                        Backend& backend) {
  const Row cells = count_cells(samples, size, checks);
  const auto dimension = static_cast<int>(size.size());
  const Candidates candidates(cells, dimension, backend);
  backend.run(StageGrid{candidates.staging(), with_batch(samples, size), dimension}, cells);
  return std::make_shared<const SiteSet>(
      candidates, SiteSet::Lineage{SiteSet::Origin::kGenerated, std::vector(dimension, 1)},
      backend);
}

CellRows::CellRows(const SiteSet& sites, Row samples, const GridLayout& layout,
                   const Checks& checks, Backend& backend)
    : cells_(count_cells(samples, layout.size, checks)),
      // The verdict lies in front of the marks, so that one launch clears both.
      marks_(backend.allocate_zeros<Row>(kVerdictRows + cells_)) {
  Site pitch;
  pitch[0] = 1;
  for (const int axis : std::views::reverse(layout.order)) {
    if (axis == GridLayout::kChannels) {
      inner_ = pitch[0];
    } else {
      pitch[axis] = pitch[0];
      pitch[0] *= layout.size[axis - 1];
    }
  }
  auto* const outside = reinterpret_cast<FirstBroken*>(marks_.data());
  const SiteSetView view = sites.view(backend);
  backend.run(MarkCells{.sites = view,
                        .first_rows = sites.first_rows(),
                        .dimension = sites.dimension(),
                        .origin = with_batch(0, layout.origin),
                        .spacing = as_stride(layout.spacing),
                        .shape = with_batch(samples, layout.size),
                        .pitch = pitch,
                        .marks = marks_.data() + kVerdictRows,
                        .outside = outside},
              sites.bound());
  if (backend.capture() != nullptr) {
    backend.capture()->watch(&outside->complement);
  } else if (const auto row = fetch_first(outside, backend)) {
    std::vector<int> site(1 + sites.dimension());
    backend.download(site.data(), view.table.sites.quads + *row * quads_for(sites.dimension()),
                     site.size() * sizeof(int));
    checks.fail("row ", *row, " is ", tuple_text(site), ", which is not in the dense grid of ",
                samples, " samples and ", tuple_text(layout.size), " cells from ",
                tuple_text(layout.origin), " in steps of ", tuple_text(layout.spacing));
  }
  fence_ = backend.fence();
}

void CellRows::fill(const TensorView& features, const TensorView& grid, Backend& backend) const {
  copy(features, grid, true, backend);
}

void CellRows::read(const TensorView& grid, const TensorView& features, Backend& backend) const {
  copy(features, grid, false, backend);
}

void CellRows::copy(const TensorView& features, const TensorView& grid, bool fills,
                    Backend& backend) const {
  const std::int64_t channels = features.shape[1];
  if (grid.dtype != features.dtype || grid.shape[0] * grid.shape[1] != cells_ * channels)
    throw Error("a dense grid does not fit its features; this is a fault in Voxact");
  fence_->admit(backend, false);
  CellCopy copy{marks_.data() + kVerdictRows,
                static_cast<Row>(features.shape[0]),
                features,
                {as_matrix(grid), 0},
                inner_,
                fills};
  constexpr int kWarp = 32;
  constexpr int kMostPlanes = 65535;
  const bool has_gaps = grid.strides[1] != 1 || grid.strides[0] != grid.shape[1];
  const int planes = copy.features.packs();
  with_element(grid.dtype, [&]<class E>() {
    if (!has_gaps && inner_ >= kWarp && planes <= kMostPlanes)
      return backend.run(CopyAcrossCells<E>{copy}, cells_, planes);
    // A whole sample may be too wide for a matrix, and with no gaps any width will do.
    const std::int64_t width = has_gaps ? grid.shape[1] : channels * (inner_ < kWarp ? inner_ : 1);
    copy.grid = has_gaps ? Packed(grid) : Packed({grid.data, grid.dtype, width}, width);
    backend.run(CopyAlongCells<E>{copy, copy.grid.packs()},
                cells_ * channels / width * copy.grid.packs());
  });
}

IndexMap tap_links(Row samples, const std::vector<int>& source, const std::vector<int>& target,
                   const std::vector<std::vector<Tap>>& taps, const Checks& checks,
                   Backend& backend) {
  std::vector<Tap> all;
  std::vector<int> counts;
  std::int64_t links = samples;
  for (const std::vector<Tap>& axis : taps) {
    all.insert(all.end(), axis.begin(), axis.end());
    links *= counts.emplace_back(static_cast<int>(axis.size()));
    if (links > kMaxRows) {
      checks.fail("resampling ", samples, " grids of ", tuple_text(source), " to ",
                  tuple_text(target), " reads more cells than the limit of ", kMaxRows);
    }
  }
  const bool weighted = std::ranges::any_of(all, [](const Tap& tap) { return tap.weight != 1; });
  RawLinks raw{static_cast<Row>(links),
               {count_cells(samples, source, checks), backend.allocate<Row>(links)},
               {count_cells(samples, target, checks), backend.allocate<Row>(links)},
               backend.allocate<double>(weighted ? links : 0)};
  const Buffer<Tap> listed = backend.to_device(all);
  backend.run(LinkTaps{.taps = listed.data(),
                       .counts = as_stride(counts),
                       .source_shape = as_stride(source),
                       .target_shape = as_stride(target),
                       .dimension = static_cast<int>(taps.size()),
                       .all_taps = static_cast<int>(all.size()),
                       .sources = raw.sources.row_of.data(),
                       .targets = raw.targets.row_of.data(),
                       .weights = raw.weights.data()},
              links);
  return CheckedLinks::verify(std::move(raw), backend);
}

}  // namespace voxact::detail
