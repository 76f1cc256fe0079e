#include "maps/raw_map.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/group_by_key.h"
#include "maps/order_steps.h"
#include "maps/pair_steps.h"

namespace voxact::detail {

namespace {

RawMap allocate_map(std::shared_ptr<const SiteSet> input, std::shared_ptr<const SiteSet> output,
                    const Geometry& geometry, Backend& backend) {
  const int volume = geometry.volume();
  const int constants = volume * quads_for(input->dimension()) + ceil_div(volume, 4);
  const std::int64_t rows = output->bound();
  const std::int64_t positions = round_up(rows, kTileRows);
  return {.input = std::move(input),
          .output = std::move(output),
          .geometry = std::make_shared<const Geometry>(geometry),
          .volume = volume,
          .deltas = backend.allocate<Quad>(constants),
          .verdict = backend.allocate<Verdict>(1),
          .row_at = backend.allocate<Row>(positions),
          .position_of = backend.allocate<Row>(rows),
          .masks =
              backend.allocate<std::uint32_t>(positions / kGroupRows * ceil_div(volume, kWordBits)),
          .entries = backend.allocate<Row>(positions * volume)};
}

}  // namespace

RawMap build_map(const std::shared_ptr<const SiteSet>& input,
                 const std::shared_ptr<const SiteSet>& output, const Geometry& geometry,
                 Backend& backend) {
  if (input != output || geometry.volume() != 1 || !geometry.is_symmetric()) {
    MapBuilder builder(input, output, geometry, backend);
    builder.find_pairs();
    return builder.finish();
  }
  RawMap map = allocate_map(input, output, geometry, backend);
  const MapSides sides = map.sides(backend);
  backend.run(LayOutIdentity{map.layout(), sides.output.count, sides.deltas, map.verdict.data()},
              std::max<std::int64_t>(1, map.row_at.size()));
  return map;
}

MapLayout RawMap::layout() const {
  return {.live_rows = &verdict.data()->live_rows,
          .row_at = row_at.data(),
          .position_of = position_of.data(),
          .masks = masks.data(),
          .entries = entries.data(),
          .volume = volume,
          .words = ceil_div(volume, kWordBits),
          .positions = static_cast<Row>(row_at.size())};
}

MapSides RawMap::sides(const Backend& backend) const {
  const SiteSetView from = input->view(backend);
  return {from, output->view(backend), {deltas.data(), from.table.sites.wide}};
}

MapBuilder::MapBuilder(std::shared_ptr<const SiteSet> input, std::shared_ptr<const SiteSet> output,
                       const Geometry& geometry, Backend& backend)
    : geometry_(geometry),
      backend_(backend),
      codes_(geometry),
      map_(allocate_map(std::move(input), std::move(output), geometry, backend)) {
  const int volume = geometry.volume();
  const int words = ceil_div(volume, kWordBits);
  const std::int64_t rows = map_.position_of.size();
  const std::int64_t positions = map_.row_at.size();

  std::vector<Quad> constants = geometry.packed_deltas();
  const std::size_t delta_quads = constants.size();
  constants.resize(map_.deltas.size());
  std::memcpy(&constants[delta_quads], codes_.of_offset.data(), volume * sizeof(std::uint32_t));

  row_masks_ = backend.allocate<std::uint32_t>(rows * words);
  group_masks_ = backend.allocate<std::uint32_t>(map_.masks.size());
  tile_keys_ = backend.allocate<std::uint32_t>(positions / kTileRows);
  inputs_ = backend.allocate<Row>(rows * volume);
  BeginMap::Upload upload = {};
  if (constants.size() <= upload.quads.size()) {
    std::ranges::copy(constants, upload.quads.begin());
    upload.count = static_cast<int>(constants.size());
    upload.to = map_.deltas.data();
  } else {
    backend.upload(map_.deltas.data(), constants.data(), constants.size() * sizeof(Quad));
  }
  backend.run(BeginMap{.pairs = pairs(),
                       .groups = groups(),
                       .verdict = map_.verdict.data(),
                       .output_count = map_.output->view(backend).count,
                       .upload = upload},
              std::max({positions, std::int64_t{upload.count}, std::int64_t{1}}), words);
}

PairTable MapBuilder::pairs() const {
  return {.row_masks = row_masks_.data(),
          .inputs = inputs_.data(),
          .rows = static_cast<Row>(map_.position_of.size()),
          .words = ceil_div(map_.volume, kWordBits)};
}

GroupTable MapBuilder::groups() const {
  return {group_masks_.data(), tile_keys_.data(), map_.volume};
}

const Row* MapBuilder::unknown_count() const {
  const bool known = map_.output->is_counted() && map_.output->bound() == pairs().rows;
  return known ? nullptr : map_.output->view(backend_).count;
}

void MapBuilder::find_pairs() {
  const SiteSet& input = *map_.input;
  const SiteSet& output = *map_.output;
  const bool upwards = input.is_strided_from(output);
  if (geometry_.covers_cells && geometry_.output_stride == output.stride() &&
      (upwards || output.is_strided_from(input))) {
    const SiteSet& fine = upwards ? output : input;
    const SiteSet& coarse = upwards ? input : output;
    backend_.run(LinkParents{.fine = fine.view(backend_),
                             .coarse = coarse.view(backend_),
                             .parent_of = coarse.candidate_rows(backend_).data(),
                             .fine_stride = as_stride(fine.stride()),
                             .coarse_stride = as_stride(coarse.stride()),
                             .upwards = upwards,
                             .pairs = pairs(),
                             .verdict = map_.verdict.data()},
                 fine.bound());
    return;
  }
  const bool mirrored = &input == &output && geometry_.is_symmetric();
  const int offsets = mirrored ? ceil_div(map_.volume, 2) : map_.volume;
  // A long run shares the row's loads, but its hits are looked up in turn: a small cloud waits.
  const std::int64_t probes = std::int64_t{pairs().rows} * offsets;
  const int run = offsets <= 2 || probes < 1 << 21 ? 2
                  : probes < 1 << 22               ? 4
                                                   : ProbePairs::kLongestRun;
  backend_.run(ProbePairs{map_.sides(backend_), pairs(), unknown_count(), offsets, run,
                          mirrored ? map_.volume : 0},
               pairs().rows, ceil_div(offsets, run));
}

Buffer<Row> MapBuilder::rank_rows(const Row* count) const {
  const PairTable found = pairs();
  const Quad* const codes =
      map_.deltas.data() + std::int64_t{map_.volume} * quads_for(map_.input->dimension());
  const auto keys = backend_.allocate<std::uint32_t>(found.rows);
  const KeyRows keying{found, count, codes, map_.volume, keys.data()};
  return rank_by_key(keys.data(), found.rows, count, codes_.bits, backend_, &keying);
}

Buffer<Row> MapBuilder::rank_tiles() const {
  return rank_by_key(tile_keys_.data(), static_cast<Row>(tile_keys_.size()), nullptr,
                     key_bits(groups().most_unused() + 1), backend_);
}

RawMap MapBuilder::finish() {
  const PairTable found = pairs();
  const MapLayout layout = map_.layout();
  const Row* const count = unknown_count();
  // With one offset, no order does less work than another.
  const bool ordered = map_.volume > 1;
  const Buffer<Row> rows = ordered ? rank_rows(count) : Buffer<Row>();
  backend_.run(MaskGroups{found, count, {rows.data()}, groups()}, found.rows, found.words);
  // With few offsets no tile is long, and starting the longest first gains less than its launch.
  constexpr int kFewOffsets = 8;
  const Buffer<Row> tiles = map_.volume > kFewOffsets ? rank_tiles() : Buffer<Row>();
  const OffsetPlanes planes(layout);
  backend_.run(PackEntries{.pairs = found,
                           .count = count,
                           .ranked_rows = {rows.data()},
                           .ranked_tiles = {tiles.data()},
                           .group_masks = group_masks_.data(),
                           .layout = layout,
                           .planes = planes},
               layout.positions, planes.count());
  return map_;
}

}  // namespace voxact::detail
