// Runs one tile at a time within a budget, and learns how many points a tile can have.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "runtime/cloud_input.h"
#include "runtime/tiling/budget.h"
#include "runtime/tiling/meter.h"
#include "runtime/tiling/spill.h"

namespace voxact::detail {

/// Some points that the output has a row for, in rising order, and what the model says of them.
struct Scored {
  std::span<const std::int64_t> points;
  std::span<const std::int32_t> labels;
  ConstTensorView scores;  ///< On the host.
};

using ScoredSink = std::function<void(const Scored&)>;

/// What the tiles of one scene share.
struct Scene {
  std::shared_ptr<const Program> widened;  ///< Null if the scene fits the model's spatial size.
  Budget budget;
  Spill& spill;
};

/// A session has one, which keeps what it has learnt from call to call.
class TileRunner {
 public:
  static TileRunner& of(Session& session);
  explicit TileRunner(const Executor& session);
  ~TileRunner();

  [[nodiscard]] const ModelInfo& info() const;
  [[nodiscard]] DType score_dtype() const;
  [[nodiscard]] const Reach& reach() const { return reach_; }
  [[nodiscard]] RecordLayout layout() const { return {info().dimension, info().channels}; }
  [[nodiscard]] Budget budget(const LabelOptions& options, std::int64_t held_by_source) const;
  /// The session's program with no upper edge on `wide_axes`, or null if there are none.
  [[nodiscard]] std::shared_ptr<const Program> widened(std::span<const int> wide_axes) const;
  /// Refuses a cloud of more points than the session takes.
  void require_allowed(std::int64_t points) const;

  /// Whether a tile has shown what a point costs.
  [[nodiscard]] bool has_measured() const { return device_bytes_per_point_ > 0; }
  /// How many points are likely to fit.
  [[nodiscard]] std::int64_t most_points(const Budget& budget) const;

  /// Gives `sink`, unless it is null, the points in `core`, and returns how many of those there
  /// are. Absent if the tile does not fit. A tile that `is_whole` cloud may be one of many like it,
  /// so it runs as the session would, and its memory is kept.
  std::optional<std::int64_t> run(const Scene& scene, const Shelf& tile, const Box& core,
                                  bool is_whole, const ScoredSink& sink);

 private:
  struct Result;

  [[nodiscard]] bool on_gpu() const;
  /// Beside what the meter counts.
  [[nodiscard]] std::int64_t host_bytes_per_point() const;
  [[nodiscard]] std::optional<Result> attempt(Executor& executor, std::span<const double> records,
                                              std::int64_t limit) const;
  void learn(std::int64_t points, std::int64_t limit, bool fitted, const Budget& budget);
  [[nodiscard]] std::int64_t deliver(std::span<const double> records, const Result& result,
                                     const Box& core, const ScoredSink& sink) const;

  const Executor& session_;
  Reach reach_;
  std::shared_ptr<Meter> meter_;
  std::shared_ptr<ThreadPool> threads_;
  std::unique_ptr<Executor> for_whole_clouds_;
  double device_bytes_per_point_ = 0;
};

}  // namespace voxact::detail
