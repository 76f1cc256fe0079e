// One cloud on its way from a source to its labels and scores.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "runtime/tiling/label_order.h"
#include "runtime/tiling/tiler.h"

namespace voxact::detail {

/// Gives a cloud's points once, in their order.
struct CloudSource {
  const PointCloud& header;
  std::int64_t points;
  std::int64_t held_bytes;
  /// The values of `count` points from `first`, which last until the next call.
  std::function<std::span<const double>(std::int64_t first, std::int64_t count)> read;
};

/// The reader or the cloud must outlive it.
VOXACT_API CloudSource source_of(CloudReader& reader);
CloudSource source_of(const PointCloud& cloud);

/// It works in short steps, so that Python can report progress and take an interrupt between them.
class VOXACT_API Labelling {
 public:
  Labelling(Session& session, CloudSource source, LabelOptions options, PointSinks sinks);
  ~Labelling();

  /// Reads a part, runs a tile or hands over some labels. Returns whether there is more to do.
  bool advance();

  /// How many of the cloud's points are finished. Absent until it has been read.
  [[nodiscard]] std::optional<std::int64_t> done() const;
  [[nodiscard]] LabelReport report() const { return tiler_ ? tiler_->report() : LabelReport(); }

 private:
  void read_part();
  void start_tiles();

  TileRunner& runner_;
  CloudSource source_;
  LabelOptions options_;
  PointSinks sinks_;
  CloudInput input_;
  Budget budget_;
  Spill spill_;
  Shelf records_;
  LabelOrder order_;
  std::int64_t read_ = 0;
  std::int64_t unusable_ = 0;
  std::optional<Tiler> tiler_;
};

/// The shape and the dtype of the scores of `points` points, with no data.
VOXACT_API ConstTensorView scores_like(Session& session, std::int64_t points);

/// Refuses a model that has too few scores for a label.
void require_classes(const ModelInfo& info);

}  // namespace voxact::detail
