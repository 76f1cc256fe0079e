#include "maps/raw_map.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/capture.h"
#include "core/group_by_key.h"
#include "maps/allocate_together.h"
#include "maps/order_steps.h"
#include "maps/pair_steps.h"

namespace voxact::detail {

RawMap build_map(const std::shared_ptr<const SiteSet>& input,
                 const std::shared_ptr<const SiteSet>& output, const Geometry& geometry,
                 Backend& backend) {
  if (input == output && geometry.volume() == 1 && geometry.centre() == 0) {
    return {input, output, std::make_shared<const Geometry>(geometry), 1};
  }
  MapBuilder builder(input, output, geometry, backend);
  builder.find_pairs();
  return builder.finish();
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
      map_{std::move(input), std::move(output), std::make_shared<const Geometry>(geometry),
           geometry.volume()} {
  const int volume = geometry.volume();
  const int words = ceil_div(volume, kWordBits);
  const std::int64_t rows = map_.output->bound();
  const std::int64_t positions = round_up(rows, kTileRows);
  const std::int64_t masks = positions / kGroupRows * words;

  std::vector<Quad> constants = packed_deltas(geometry.deltas, geometry.dimension());
  const std::size_t delta_quads = constants.size();
  constants.resize(delta_quads + ceil_div(volume, 4));
  std::memcpy(&constants[delta_quads], codes_.of_offset.data(), volume * sizeof(std::uint32_t));

  allocate_together(backend, part(map_.deltas, std::ssize(constants)), part(map_.verdict, 1),
                    part(map_.row_at, positions), part(map_.position_of, rows),
                    part(map_.masks, masks), part(map_.entries, positions * volume));
  Capture* const capture = backend.capture();
  if (capture != nullptr) inputs_ = capture->borrow(rows * volume, backend);
  allocate_together(backend, part(row_masks_, rows * words), part(group_masks_, masks),
                    part(tile_keys_, positions / kTileRows),
                    part(inputs_, capture != nullptr ? 0 : rows * volume), part(row_keys_, rows));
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
  if (!link_parents()) probe();
  const PairRule& rule = geometry_.rule;
  if (rule.is_plain()) return;
  backend_.run(ApplyRule{map_.sides(backend_), map_.rule(), pairs(),
                         rule.reads_itself ? geometry_.centre() : -1},
               pairs().rows, pairs().words);
}

bool MapBuilder::link_parents() {
  const SiteSet& input = *map_.input;
  const SiteSet& output = *map_.output;
  const bool upwards = input.is_strided_from(output);
  if (!geometry_.covers_cells || !geometry_.lattice || input.has_repeats() ||
      !(upwards || output.is_strided_from(input))) {
    return false;
  }
  const SiteSet& fine = upwards ? output : input;
  const SiteSet& coarse = upwards ? input : output;
  backend_.run(LinkParents{.fine = fine.view(backend_),
                           .coarse = coarse.view(backend_),
                           .parent_of = coarse.candidate_rows(backend_).data(),
                           .fine_stride = as_stride(fine.stride()),
                           .coarse_stride = as_stride(coarse.stride()),
                           .place = geometry_.lattice->place_values(geometry_.lattice->size),
                           .upwards = upwards,
                           .cropped = !coarse.bounds().is_open(),
                           .pairs = pairs(),
                           .verdict = map_.verdict.data()},
               fine.bound());
  if (geometry_.rule.is_plain()) map_.children = &fine;
  return true;
}

void MapBuilder::probe() {
  const bool mirrored =
      map_.input == map_.output && !map_.input->has_repeats() && geometry_.is_symmetric();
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
  const KeyRows keying{found, count, codes, map_.volume, row_keys_.data()};
  return rank_by_key(row_keys_.data(), found.rows, count, codes_.bits, backend_, &keying);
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
  if (Capture* const capture = backend_.capture()) capture->give_back(std::move(inputs_));
  return map_;
}

}  // namespace voxact::detail
