#include "runtime/tiling/tile_runner.h"

#include <algorithm>
#include <bit>

#include "core/packs.h"
#include "cpu/threads.h"
#include "io/file.h"
#include "runtime/executor.h"
#include "runtime/tiling/reach.h"

namespace voxact::detail {
namespace {

/// Keeps a tile's maps within the engine's limits, even where each row makes 27 candidates.
constexpr std::int64_t kMostTilePoints = 1 << 25;

void require_distinct(std::span<const double> records, RecordLayout layout) {
  const auto voxel_of = [&](const double* record) {
    std::array<std::int64_t, kMostAxes> voxel = {};
    for (int axis = 0; axis < layout.axes; ++axis)
      voxel[axis] = static_cast<std::int64_t>(std::floor(record[RecordLayout::kPosition + axis]));
    return voxel;
  };
  const int bits = static_cast<int>(std::bit_width(records.size() / layout.width())) + 1;
  std::vector<const double*> table(std::size_t{1} << bits);
  for (std::size_t at = 0; at < records.size(); at += layout.width()) {
    const auto voxel = voxel_of(&records[at]);
    std::uint64_t hash = 0;
    for (const std::int64_t cell : voxel) hash = scattered(std::rotl(hash, 32) ^ cell);
    std::size_t slot = hash >> (64 - bits);
    for (; table[slot] != nullptr; slot = (slot + 1) % table.size()) {
      if (voxel_of(table[slot]) != voxel) continue;
      refuse("points ", table[slot][0], " and ", records[at],
             " share a voxel, which the model does not allow; export it with reduction= to "
             "combine them");
    }
    table[slot] = &records[at];
  }
}

/// The first of the highest scores, or -1 if one has overflowed.
template <class E>
std::int32_t best_class(std::span<const E> scores) {
  using Number = typename Values<E>::Number;
  std::int32_t best = 0;
  auto highest = static_cast<Number>(scores[0]);
  for (std::int32_t at = 0; at < std::ssize(scores); ++at) {
    const auto score = static_cast<Number>(scores[at]);
    if (std::isnan(score) || score == INFINITY) return -1;
    best = score > highest ? at : best;
    highest = std::max(highest, score);
  }
  return best;
}

/// Copies `rows` of `from` into `to`, and finds the label of each.
void take_rows(const ConstTensorView& from, std::span<const int> rows, const TensorView& to,
               std::span<std::int32_t> labels, ThreadPool& threads) {
  constexpr std::int64_t kRun = 1024;
  with_element(from.dtype, [&]<class E> {
    run_tasks(ceil_div(std::ssize(rows), kRun), threads, [&](std::int64_t task, int /*worker*/) {
      for (auto at = task * kRun; at < std::min((task + 1) * kRun, std::ssize(rows)); ++at) {
        const std::span<const E> scores(&as_matrix(from).at<E>(rows[at], 0), from.shape[1]);
        std::ranges::copy(scores, &as_matrix(to).at<E>(at, 0));
        labels[at] = best_class(scores);
      }
    });
  });
  if (std::ranges::count(labels, -1) == 0) return;
  refuse("the model's scores overflow ", from.dtype,
         "; run it in a wider dtype, or check the cloud's fields");
}

}  // namespace

struct TileRunner::Result {
  ConstTensorView scores;
  std::vector<int> rows;  ///< By record; -1 for none.
};

TileRunner& TileRunner::of(Session& session) {
  if (session.tiles_ == nullptr)
    session.tiles_ = std::make_shared<TileRunner>(Executor::of(session));
  return *session.tiles_;
}

TileRunner::TileRunner(const Executor& session)
    : session_(session),
      reach_(reach_of(session.graph())),
      meter_(std::make_shared<Meter>(session.options().context)),
      threads_(make_backend({.threads = session.options().context.threads})->context().threads) {}

TileRunner::~TileRunner() = default;

const ModelInfo& TileRunner::info() const { return session_.graph().info; }

DType TileRunner::score_dtype() const {
  return session_.graph().nodes[session_.graph().outputs[0]].dtype;
}

bool TileRunner::on_gpu() const { return session_.options().context.device != Device::cpu(); }

Budget TileRunner::budget(const LabelOptions& options, std::int64_t held_by_source) const {
  MemoryInUse used{.by_weights = 0, .by_source = held_by_source, .by_session = meter_->held()};
  for (const OwnedTensor& tensor : session_.program().tensors)
    used.by_weights += tensor.memory.size();
  return budget_of(options, session_.options().context.device, used);
}

std::shared_ptr<const Program> TileRunner::widened(std::span<const int> wide_axes) const {
  if (wide_axes.empty()) return nullptr;
  const auto wide = std::make_shared<Program>(session_.program());
  for (const int axis : wide_axes) remove_upper_edge(wide->graph, axis);
  return wide;
}

void TileRunner::require_allowed(std::int64_t points) const {
  if (const std::int64_t most = session_.options().max_points.value_or(points); points > most)
    refuse("label: got ", points, " points, but this session takes at most ", most);
}

std::int64_t TileRunner::host_bytes_per_point() const {
  const std::int64_t record = layout().width() * std::int64_t{sizeof(double)};
  if (!on_gpu()) return record + std::int64_t{sizeof(int)};
  // Records are packed on their way to a GPU, and every output comes back with its coordinates.
  std::int64_t bytes = 2 * record;
  for (const int output : session_.graph().outputs) {
    const Node& node = session_.graph().nodes[output];
    bytes += std::int64_t{node.channels} * size_of(node.dtype) + kLanes * std::int64_t{sizeof(int)};
  }
  return bytes;
}

std::int64_t TileRunner::most_points(const Budget& budget) const {
  const auto host = static_cast<double>(budget.host - budget.spill);
  const auto own = static_cast<double>(host_bytes_per_point());
  const double metered = std::max(device_bytes_per_point_, 1.0);
  const double most = on_gpu() ? std::min(host / own, static_cast<double>(budget.device) / metered)
                               : host / (own + metered);
  return std::clamp<std::int64_t>(static_cast<std::int64_t>(most), 1, kMostTilePoints);
}

std::optional<std::int64_t> TileRunner::run(const Scene& scene, const Shelf& tile, const Box& core,
                                            bool is_whole, const ScoredSink& sink) {
  const std::int64_t left =
      scene.budget.host - scene.spill.resident() - tile.size() * host_bytes_per_point();
  if (left <= 0) return std::nullopt;
  const std::int64_t limit = on_gpu() ? scene.budget.device : left;
  // A graph's capacities take more memory than the rows themselves.
  const bool keeps =
      is_whole && scene.widened == nullptr && 2 * tile.size() <= most_points(scene.budget);
  if (!keeps || meter_->held() > limit) for_whole_clouds_ = nullptr;

  const std::size_t values = tile.size() * layout().width();
  const std::shared_ptr<void> memory = map_pages(values * sizeof(double));
  const std::span records(static_cast<double*>(memory.get()), values);
  auto end = records.begin();
  tile.read([&](std::span<const double> part) { end = std::ranges::copy(part, end).out; });
  if (info().distinct_points) require_distinct(records, layout());

  if (keeps) {
    if (for_whole_clouds_ == nullptr)
      for_whole_clouds_ = session_.sibling(scene.widened, meter_, true);
    if (const auto result = attempt(*for_whole_clouds_, records, limit))
      return deliver(records, *result, core, sink);
    for_whole_clouds_ = nullptr;
  }
  const std::unique_ptr<Executor> executor = session_.sibling(scene.widened, meter_, false);
  const std::optional<Result> result = attempt(*executor, records, limit);
  learn(tile.size(), limit, result.has_value(), scene.budget);
  return result ? std::optional(deliver(records, *result, core, sink)) : std::nullopt;
}

std::optional<TileRunner::Result> TileRunner::attempt(Executor& executor,
                                                      std::span<const double> records,
                                                      std::int64_t limit) const try {
  const auto columns = [&](int first, int count) {
    ConstTensorView view = make_view(records.empty() ? nullptr : &records[first],
                                     {std::ssize(records) / layout().width(), count});
    view.strides[0] = layout().width();
    return view;
  };
  meter_->set_limit(limit);
  const ConstTensorView scores =
      executor
          .run(columns(1, 1 + layout().axes),
               columns(RecordLayout::kPosition + layout().axes, layout().channels))[0]
          .features;
  return Result{scores, executor.rows_of_points()};
} catch (const OutOfMemory&) {
  return std::nullopt;
}

void TileRunner::learn(std::int64_t points, std::int64_t limit, bool fitted, const Budget& budget) {
  if (points == 0) return;
  // How much more a tile wanted is not known, so the next is about two thirds of it.
  const double bytes =
      fitted ? static_cast<double>(meter_->peak()) : 1.5 * static_cast<double>(limit);
  const double each = bytes / static_cast<double>(points);
  const bool is_higher = each > device_bytes_per_point_;
  // What a small tile takes is mostly fixed costs.
  const bool is_typical = !has_measured() || 4 * points >= most_points(budget);
  if (fitted ? !is_higher || is_typical : is_higher) device_bytes_per_point_ = each;
}

std::int64_t TileRunner::deliver(std::span<const double> records, const Result& result,
                                 const Box& core, const ScoredSink& sink) const {
  constexpr std::int64_t kPartBytes = 1 << 20;
  const std::int64_t channels = result.scores.shape[1];
  const std::int64_t row_bytes = channels * size_of(result.scores.dtype);
  const std::int64_t most = std::min(ceil_div(kPartBytes, row_bytes + 16), std::ssize(result.rows));
  std::vector<std::int64_t> points;
  std::vector<int> rows;
  std::vector<std::int32_t> labels;
  std::vector<std::byte> scores(most * row_bytes);
  std::int64_t own = 0;
  for (std::size_t at = 0; at < result.rows.size();) {
    points.clear();
    rows.clear();
    for (; at < result.rows.size() && std::ssize(points) < most; ++at) {
      const double* const record = &records[at * layout().width()];
      if (!core.holds(record + RecordLayout::kPosition)) continue;
      ++own;
      if (result.rows[at] < 0) continue;
      points.push_back(static_cast<std::int64_t>(record[0]));
      rows.push_back(result.rows[at]);
    }
    if (!sink || points.empty()) continue;
    labels.resize(points.size());
    const TensorView part =
        make_view(scores.data(), result.scores.dtype, {std::ssize(points), channels});
    take_rows(result.scores, rows, part, labels, *threads_);
    sink({points, labels, part});
  }
  return own;
}

}  // namespace voxact::detail
