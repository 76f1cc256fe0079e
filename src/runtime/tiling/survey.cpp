#include "runtime/tiling/survey.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/element.h"
#include "runtime/tiling/labelling.h"
#include "runtime/tiling/placement.h"
#include "runtime/tiling/requests.h"
#include "runtime/tiling/row_files.h"
#include "voxact/cloud_output.h"

namespace voxact::detail {
namespace {

/// A result is a point's place in its file, its label, and its scores if they are wanted.
constexpr int kFirstScore = 2;

int result_width(const ModelInfo& info, bool with_scores) {
  return kFirstScore + (with_scores ? info.output_channels[0] : 0);
}

std::int64_t count_in(const Json& value) { return value.whole<std::int64_t>(0, kMostInRequests); }

Position position_in(const Json& list) {
  const std::vector<Json> items = list.items();
  if (items.size() != kMostAxes) list.fail("is not a position");
  Position position = {};
  std::ranges::transform(items, position.begin(), &Json::real);
  return position;
}

/// An empty box is an empty list.
nlohmann::json as_json(Box box) {
  if (box.is_empty()) return nlohmann::json::array();
  for (int axis = box.axes; axis < kMostAxes; ++axis) box.low[axis] = box.high[axis] = 0;
  return {box.low, box.high};
}

Box box_in(const Json& list, int axes) {
  const std::vector<Json> ends = list.items();
  if (ends.empty()) return Box::nowhere(axes);
  return {axes, position_in(ends.front()), position_in(ends.back())};
}

std::vector<Cut> cuts_in(const Json& list, int axes) {
  std::vector<Cut> cuts;
  const std::vector<Json> items = list.items();
  for (const Json& item : items) {
    const auto side = [&](const char* key) {
      const int next = item[key].whole(INT32_MIN, static_cast<int>(items.size()) - 1);
      if (next >= 0 && next <= std::ssize(cuts)) item.fail("leads back");
      return next;
    };
    cuts.push_back(
        {item["axis"].whole(0, axes - 1), item["at"].real(), side("below"), side("above")});
  }
  return cuts;
}

WriteOptions write_options_in(const Json& request, const ModelInfo& info) {
  WriteOptions options{.classes = info.classes};
  if (!request.has("codes")) return options;
  options.codes = request["codes"].wholes(INT32_MIN, INT32_MAX);
  if (std::ssize(options.codes) != info.output_channels[0])
    refuse("there are ", options.codes.size(), " codes for ", info.output_channels[0], " classes");
  return options;
}

/// Gives `visit` the records of a file, which it numbers from 0. Returns its input.
template <class Visit>
CloudInput read_records(CloudReader& reader, const ModelInfo& info, const Json& request,
                        const Visit& visit) {
  CloudInput input(reader.header(), recipe_of(info, label_options_in(request).scales));
  for (PointCloud part = reader.read(); part.points() > 0; part = reader.read())
    visit(input.take(part.values));
  return input;
}

}  // namespace

nlohmann::json scan_file(TileRunner& runner, const Json& request) {
  CloudReader reader = reader_in(request);
  require_classes(runner.info());
  const LabelWriter never_committed(reader, path_in(request["labels"]),
                                    write_options_in(request, runner.info()));
  Census census{
      static_cast<double>(request["sample_step"].whole<std::int64_t>(1, kMostInRequests))};
  const CloudInput input =
      read_records(reader, runner.info(), request,
                   [&](std::span<double> records) { census.take(records, runner.layout()); });
  input.require_known_scales();
  // Here an error about stray points can still name their file.
  place(input.extent(), runner.reach());
  RowFiles sample(path_in(request["folder"]));
  sample.append(0, {});
  for (const Position& position : census.positions) sample.append(0, position);
  sample.flush();
  return {{"points", reader.points()}, {"extent", as_json(input.extent())}};
}

nlohmann::json plan_survey(TileRunner& runner, const Json& request) {
  const Reach& reach = runner.reach();
  const int axes = runner.layout().axes;
  const Placement placement = place(box_in(request["extent"], axes), reach);
  const std::int64_t points = count_in(request["points"]);
  const std::int64_t tile_points = count_in(request["tile_points"]);
  if (!reach.obstacle.empty() && points > tile_points) {
    refuse("the survey has ", points, " points and a tile ", tile_points,
           ", but the model cannot run in tiles because ", reach.obstacle,
           " has no finite reach; label each file alone, or raise tile_points");
  }
  Census census{static_cast<double>(count_in(request["sample_step"]))};
  read_rows(path_in(request["sample"]), kMostAxes, [&](std::span<const double> rows) {
    for (std::size_t at = 0; at < rows.size(); at += kMostAxes) {
      Position& position = census.positions.emplace_back();
      for (int axis = 0; axis < axes; ++axis)
        position[axis] = std::floor(rows[at + axis]) - placement.origin[axis];
    }
  });
  const Box core = placement.extent.aligned(reach);
  const Partition plan = partition(core, census, reach,
                                   {.points = static_cast<double>(tile_points),
                                    .tiles = points > tile_points ? 1 << 17 : 1,
                                    .must_cut = false});
  nlohmann::json reply{{"origin", placement.origin},
                       {"wide_axes", placement.wide_axes},
                       {"cuts", nlohmann::json::array()}};
  for (const auto& [axis, at, below, above] : plan.cuts)
    reply["cuts"].push_back({{"axis", axis}, {"at", at}, {"below", below}, {"above", above}});
  for (const Tile& tile : plan.tiles) reply["cores"].push_back(as_json(tile.core));
  return reply;
}

nlohmann::json deal_file(TileRunner& runner, const Json& request) {
  const RecordLayout layout = runner.layout();
  const Placement placement{.origin = position_in(request["origin"])};
  const std::vector<Cut> cuts = cuts_in(request["cuts"], layout.axes);
  const auto first = static_cast<double>(count_in(request["first"]));
  const Reach no_halo{std::vector<AxisReach>(layout.axes)};
  CloudReader reader = reader_in(request);
  RowFiles pieces(path_in(request["folder"]));
  struct Counts {
    std::int64_t points = 0;
    std::int64_t own = 0;
  };
  std::map<int, Counts> counts;
  read_records(reader, runner.info(), request, [&](std::span<double> records) {
    placement.move(records, layout);
    for (std::size_t at = 0; at < records.size(); at += layout.width()) {
      const std::span<double> record = records.subspan(at, layout.width());
      const double* const position = &record[RecordLayout::kPosition];
      record[0] += first;
      for_each_tile(cuts, no_halo, position, [&](int tile) { ++counts[tile].own; });
      for_each_tile(cuts, runner.reach(), position, [&](int tile) {
        ++counts[tile].points;
        pieces.append(tile, record);
      });
    }
  });
  pieces.flush();
  nlohmann::json reply{{"pieces", nlohmann::json::array()}};
  for (const auto& [tile, count] : counts)
    reply["pieces"].push_back({{"tile", tile}, {"points", count.points}, {"own", count.own}});
  return reply;
}

nlohmann::json run_tile(TileRunner& runner, const Json& request) {
  const LabelOptions options = label_options_in(request);
  const Budget budget = runner.budget(options, 0);
  const RecordLayout layout = runner.layout();
  Spill spill(budget.spill);
  Shelf points(spill, layout.width());
  std::map<std::int64_t, std::int64_t> file_from;  // By the number of its first point.
  for (const Json& piece : request["pieces"].items()) {
    const std::filesystem::path file = path_in(piece["path"]);
    const std::int64_t end = points.size() + count_in(piece["points"]);
    read_rows(file, layout.width(), [&](std::span<const double> rows) { points.append(rows); });
    if (points.size() != end) throw Error(file.string() + " has changed since it was written");
    file_from[count_in(piece["first"])] = count_in(piece["file"]);
  }
  RowFiles results(path_in(request["folder"]));
  std::map<std::int64_t, std::int64_t> counts;
  std::vector<double> result(result_width(runner.info(), request["with_scores"].flag()));
  const auto keep = [&](const Scored& scored) {
    for (std::int64_t at = 0; at < std::ssize(scored.points); ++at) {
      const auto next = file_from.upper_bound(scored.points[at]);
      if (next == file_from.begin()) throw Error("a piece of a tile is damaged");
      const auto [first, file] = *std::prev(next);
      result[0] = static_cast<double>(scored.points[at] - first);
      result[1] = scored.labels[at];
      for (std::int64_t column = kFirstScore; column < std::ssize(result); ++column)
        result[column] = as_matrix(scored.scores).load<double>(at, column - kFirstScore);
      results.append(file, result);
      ++counts[file];
    }
  };
  Tiler tiler(runner,
              {runner.widened(request["wide_axes"].wholes(0, layout.axes - 1)), budget, spill},
              std::nullopt, std::move(points), box_in(request["core"], layout.axes), keep);
  while (!tiler.is_finished()) tiler.advance();
  results.flush();
  return {{"results", counts}};
}

nlohmann::json write_file(TileRunner& runner, const Json& request) {
  const ModelInfo& info = runner.info();
  const CloudReader reader = reader_in(request);
  const Budget budget = runner.budget(label_options_in(request), reader.held_bytes());
  Spill spill(budget.spill);
  LabelOrder order(reader.points(), budget, spill);
  std::optional<ScoreWriter> scores;
  if (request.has("scores")) {
    scores.emplace(path_in(request["scores"]), reader.points(), info.output_channels[0],
                   runner.score_dtype());
  }
  const int width = result_width(info, scores.has_value());
  for (const Json& list : request["results"].items()) {
    const std::filesystem::path file = path_in(list["path"]);
    const auto fail = [&] { throw Error(file.string() + " has changed since it was written"); };
    std::int64_t left = count_in(list["points"]);
    read_rows(file, width, [&](std::span<const double> rows) {
      std::vector<std::int64_t> points;
      std::vector<std::int32_t> labels;
      for (std::size_t at = 0; at < rows.size(); at += width, --left) {
        const bool is_valid = rows[at] >= 0 && rows[at] < static_cast<double>(reader.points()) &&
                              rows[at + 1] >= 0 && rows[at + 1] < info.output_channels[0];
        if (!is_valid) fail();
        points.push_back(static_cast<std::int64_t>(rows[at]));
        labels.push_back(static_cast<std::int32_t>(rows[at + 1]));
      }
      order.add(points, labels);
      if (!scores || points.empty()) return;
      ConstTensorView view =
          make_view(&rows[kFirstScore], {std::ssize(points), width - kFirstScore});
      view.strides[0] = width;
      scores->write(points, view);
    });
    if (left != 0) fail();
  }
  if (scores) scores->commit();
  LabelWriter labels(reader, path_in(request["labels"]), write_options_in(request, info));
  while (!order.is_finished()) labels.write(order.take());
  labels.commit();
  return nlohmann::json::object();
}

}  // namespace voxact::detail
