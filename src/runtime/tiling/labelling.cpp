#include "runtime/tiling/labelling.h"

#include <algorithm>
#include <utility>

#include "io/file.h"
#include "runtime/tiling/placement.h"

namespace voxact::detail {

CloudSource source_of(CloudReader& reader) {
  reader.seek(0);
  return {reader.header(), reader.points(), reader.held_bytes(),
          [&reader, part = PointCloud()](std::int64_t /*first*/, std::int64_t count) mutable {
            part = reader.read(count);
            return std::span<const double>(part.values);
          }};
}

CloudSource source_of(const PointCloud& cloud) {
  return {cloud, cloud.points(), 0, [&cloud](std::int64_t first, std::int64_t count) {
            const std::size_t width = cloud.fields.size();
            return std::span(cloud.values).subspan(first * width, count * width);
          }};
}

ConstTensorView scores_like(Session& session, std::int64_t points) {
  const TileRunner& runner = TileRunner::of(session);
  return make_view<const void>(nullptr, runner.score_dtype(),
                               {points, runner.info().output_channels[0]});
}

void require_classes(const ModelInfo& info) {
  if (info.output_channels[0] < 2)
    refuse("the model gives one score, but a label needs one for each class");
}

Labelling::Labelling(Session& session, CloudSource source, LabelOptions options, PointSinks sinks)
    : runner_(TileRunner::of(session)),
      source_(std::move(source)),
      options_(std::move(options)),
      sinks_(std::move(sinks)),
      input_(source_.header, recipe_of(runner_.info(), options_.scales)),
      budget_(runner_.budget(options_, source_.held_bytes)),
      spill_(budget_.spill),
      records_(spill_, input_.layout().width()),
      order_(sinks_.labels ? source_.points : 0, budget_, spill_) {
  if (sinks_.labels) require_classes(runner_.info());
}

Labelling::~Labelling() = default;

bool Labelling::advance() {
  if (read_ < source_.points) {
    read_part();
  } else if (!tiler_) {
    start_tiles();
  } else if (!tiler_->is_finished()) {
    tiler_->advance();
  } else if (!order_.is_finished()) {
    sinks_.labels(order_.take());
  } else {
    return false;
  }
  return true;
}

std::optional<std::int64_t> Labelling::done() const {
  if (!tiler_) return std::nullopt;
  return tiler_->report().points + (tiler_->is_finished() ? unusable_ : 0);
}

void Labelling::read_part() {
  const std::int64_t width =
      std::max<std::int64_t>(std::ssize(source_.header.fields), input_.layout().width());
  const std::int64_t count =
      std::clamp<std::int64_t>(budget_.buffer / (8 * width), 1, source_.points - read_);
  records_.append(input_.take(source_.read(read_, count)));
  read_ += count;
}

void Labelling::start_tiles() {
  input_.require_known_scales();
  runner_.require_allowed(records_.size());
  unusable_ = source_.points - records_.size();
  const Placement placement = place(input_.extent(), runner_.reach());
  if (placement.moves()) {
    Shelf moved(spill_, input_.layout().width());
    std::vector<double> part;
    records_.drain([&](std::span<const double> records) {
      part.assign(records.begin(), records.end());
      placement.move(part, input_.layout());
      moved.append(part);
    });
    records_ = std::move(moved);
  }
  const auto sink = [this](const Scored& scored) {
    if (sinks_.labels) order_.add(scored.points, scored.labels);
    if (sinks_.scores) sinks_.scores(scored.points, scored.scores);
  };
  tiler_.emplace(runner_, Scene{runner_.widened(placement.wide_axes), budget_, spill_},
                 options_.tile_points, std::move(records_),
                 placement.extent.aligned(runner_.reach()), sink);
}

}  // namespace voxact::detail
