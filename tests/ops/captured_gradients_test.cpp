// The gradients along maps, in a backward capture that follows the maps of a forward one.
#include <algorithm>

#include "maps/checked_map.h"
#include "maps/padded_maps.h"
#include "ops/training.h"
#include "support/captured.h"

namespace voxact::test {
namespace {

using namespace detail;
using ::testing::Each;
using ::testing::IsEmpty;

struct Trained {
  DType dtype = DType::kFloat16;
  int in = 8;
  int out = 16;
  int groups = 1;
  KernelShape shape = {};
  bool repeats = false;
};

/// The same sites in a capture and counted. A transposed layer goes back to the points' own.
struct Sides {
  CoordinateMap input;
  CoordinateMap output;
  VerifiedMap map;
};

Sides sides_of(const CoordinateMap& fine, const KernelShape& shape, const Context& context) {
  KernelShape down = shape;
  down.transposed = false;
  const CoordinateMap coarse = output_coordinates(fine, down, context);
  const CoordinateMap& input = shape.transposed ? coarse : fine;
  const CoordinateMap& output = shape.transposed ? fine : coarse;
  return {input, output, kernel_map(input, output, shape, context)};
}

class CapturedGradients : public CapturedRig {
 protected:
  using Results = std::vector<std::vector<double>>;

  Sides counted(const Points& points, const KernelShape& shape, bool repeats = false) {
    const Voxels voxels = insert(points);
    return sides_of(repeats ? voxels.all_rows(context_) : voxels.map(), shape, context_);
  }

  /// Replays for each cloud, checks both gradients and returns them.
  Results train(const Trained& layer, std::int64_t capacity, const std::vector<Points>& clouds) {
    SCOPED_TRACE(text(layer.dtype, ' ', layer.in, " to ", layer.out, " in ", layer.groups,
                      " groups, capacity ", capacity));
    const PaddedPoints points = padded_points(capacity);
    const Captured forward = start_capture();
    const Sides sides =
        sides_of(padded_sites(points, forward, layer.repeats), layer.shape, forward.context);
    {
      const Capture::Branch branch(*forward.backend);
      prepare_gradients(sides.map, {.input = true, .weights = true}, *forward.backend);
    }

    const int group_in = layer.in / layer.groups;
    const std::int64_t volume = sides.map.volume();
    const Tensor features = slice(layer.dtype, sides.input.capacity(), layer.in);
    const Tensor earlier = slice(layer.dtype, sides.input.capacity(), layer.in);
    const Tensor of_features = slice(layer.dtype, sides.input.capacity(), layer.in);
    const Tensor upstream = slice(layer.dtype, sides.output.capacity(), layer.out);
    const Tensor flat_weights = tensor(layer.dtype, {volume * group_in, layer.out});
    const std::vector<double> weights = fill_randomly(flat_weights, volume * group_in, 1);
    // As spconv lays its weights out.
    Tensor of_weights = tensor(DType::kFloat32, {volume, group_in, layer.out});
    of_weights.view.strides = {group_in, 1, volume * group_in};
    const Captured backward = start_capture();
    input_gradient(sides.map,
                   {.features = upstream,
                    .weights = make_view(flat_weights.view.data, layer.dtype,
                                         {volume, group_in, layer.out}, context_.device),
                    .out = of_features,
                    .epilogue = {.residual = earlier},
                    .groups = layer.groups},
                   backward.context);
    weight_gradient(
        sides.map,
        {.features = features, .out_gradient = upstream, .out = of_weights, .groups = layer.groups},
        backward.context);
    EXPECT_THAT(backward.capture->alarms(), IsEmpty());

    Results results;
    for (const Points& cloud : clouds) {
      const Sides exact = counted(cloud, layer.shape, layer.repeats);
      const Table table = table_of(exact.map, exact.output);
      const std::int64_t inputs = exact.input.fetch_rows(context_);
      const std::vector<double> x = fill_randomly(features, inputs, 2);
      const std::vector<double> above = fill_randomly(upstream, std::ssize(table[0]), 3);
      std::vector<double> input_sums = fill_randomly(earlier, inputs, 4);
      std::vector<double> weight_sums(weights.size());
      for (std::int64_t offset = 0; offset < volume; ++offset) {
        for (std::int64_t row = 0; row < std::ssize(table[offset]); ++row) {
          for (int at = 0; table[offset][row] >= 0 && at < group_in * layer.out; ++at) {
            const int in = at / layer.out;
            const int out = at % layer.out;
            const std::int64_t cell =
                table[offset][row] * layer.in + out / (layer.out / layer.groups) * group_in + in;
            input_sums[cell] +=
                above[row * layer.out + out] * weights[offset * group_in * layer.out + at];
            weight_sums[(out * volume + offset) * group_in + in] +=
                above[row * layer.out + out] * x[cell];
          }
        }
      }
      fill(of_features);
      set_points(points, cloud);
      EXPECT_FALSE(replay(forward));
      replay(backward);
      expect_near(layer.dtype, results.emplace_back(live_values(of_features, inputs)), input_sums);
      expect_near(DType::kFloat32, results.emplace_back(values_of(of_weights)), weight_sums);
    }
    return results;
  }

  void expect_right_at_any_capacity(const Trained& layer, const RandomCloud& cloud = {}) {
    const Points all = random_points(cloud);
    const std::vector<Points> clouds{all, {}, {all[0]}, {all.begin(), all.begin() + 70}};
    EXPECT_TRUE(train(layer, cloud.points, clouds) == train(layer, 3 * cloud.points + 1, clouds));
  }
};

TEST_P(CapturedGradients, AreRightForEachKindOfMap) {
  for (const KernelShape& shape :
       std::vector<KernelShape>{{.size = 3},
                                {.size = 1},
                                {.size = 2},
                                {.size = 2, .stride = 2},
                                {.size = 3, .stride = 2},
                                {.size = 2, .stride = 2, .transposed = true}}) {
    expect_right_at_any_capacity({.shape = shape});
  }
}

TEST_P(CapturedGradients, AreRightForEachKindOfLayer) {
  for (const Trained& layer : std::vector<Trained>{{.in = 72, .out = 80},
                                                   {.in = 5, .out = 19},
                                                   {.dtype = DType::kBFloat16},
                                                   {.dtype = DType::kFloat32, .in = 72, .out = 68},
                                                   {.in = 16, .out = 32, .groups = 2},
                                                   {.in = 8, .out = 8, .groups = 4},
                                                   {.in = 8, .out = 8, .groups = 8},
                                                   {.in = 6, .out = 6, .groups = 6}}) {
    expect_right_at_any_capacity(layer, {.points = 200, .extent = 8});
  }
}

TEST_P(CapturedGradients, AreRightForRepeatedRows) {
  for (const KernelShape& shape : {KernelShape{.size = 3}, KernelShape{.size = 1}})
    expect_right_at_any_capacity({.dtype = DType::kFloat32, .shape = shape, .repeats = true},
                                 {.extent = 5});
}

TEST_P(CapturedGradients, HaveTheBitsOfDistinctRowsWhereNoRowRepeats) {
  const std::vector<Points> clouds{distinct(random_points({}))};
  EXPECT_TRUE(train({.dtype = DType::kFloat32, .repeats = true}, 300, clouds) ==
              train({.dtype = DType::kFloat32}, 300, clouds));
}

TEST_P(CapturedGradients, CutLongChunksFromTheTrueCount) {
  expect_right_at_any_capacity({.in = 2, .out = 2}, {.points = 14'000, .extent = 20, .samples = 1});
}

TEST_P(CapturedGradients, RaiseTheAlarmAndFollowNoPairWhenTheirRoomIsTooSmall) {
  const Points cloud = distinct(random_points({}));
  const auto pairs = static_cast<Row>(counted(cloud, {}).map.fetch_pairs(context_));
  for (const Row room : {pairs, pairs - 1}) {
    const PaddedPoints points = padded_points(300);
    const Captured step = start_capture();
    const Sides sides = sides_of(padded_sites(points, step), {}, step.context);
    prepare_gradients(sides.map, {.weights = true, .most_pairs = room}, *step.backend);
    const Tensor ones = tensor(DType::kFloat32, {300, 1}, std::vector<double>(300, 1));
    const Tensor counts = tensor(DType::kFloat32, {27, 1, 1});
    weight_gradient(sides.map, {ones, ones, counts}, step.context);
    set_points(points, cloud);
    EXPECT_EQ(replay(step), room < pairs);
    double total = 0;
    for (const double count : values_of(counts)) total += count;
    EXPECT_EQ(total, room < pairs ? 0 : pairs);
  }
}

TEST_P(CapturedGradients, RaiseTheAlarmAndFollowNoPairOfABrokenList) {
  if (on_gpu()) GTEST_SKIP() << "only the stand-in for a graph can be interrupted";
  const PaddedPoints points = padded_points(300);
  const Captured step = start_capture();
  const Sides sides = sides_of(padded_sites(points, step), {}, step.context);
  const Tensor rows = random(DType::kFloat32, {300, 2});
  const Tensor sums = tensor(DType::kFloat32, {27, 2, 2});
  weight_gradient(sides.map, {rows, rows, sums}, step.context);
  set_points(points, random_points({.points = 100}));
  for (const Pair wrong : {Pair{1 << 30, 0}, Pair{0, 299}, Pair{0, -5}}) {
    spy_ = [&](const Step& ran) {
      if (const auto* const written = ran.get_if<WritePairs>()) written->pairs[3] = wrong;
    };
    EXPECT_TRUE(replay(step));
    EXPECT_THAT(values_of(sums), Each(0));
  }
  spy_ = [](const Step& /*ran*/) {};
  EXPECT_FALSE(replay(step));
}

TEST_P(CapturedGradients, LeaveNothingUnbuiltInAMapFromOutsideTheCapture) {
  const ConvCase made = make_case({.shape = {.size = 3, .stride = 2}});
  const Captured never_replayed = start_capture();
  prepare_gradients(made.map, {.input = true, .weights = true}, *never_replayed.backend);
  expect_gradients({}, made);
}

TEST_P(CapturedGradients, OfPoolsAreThoseOfCountedRows) {
  const Points cloud = random_points({});
  for (const KernelShape& shape : {KernelShape{.size = 3, .stride = 2}, KernelShape{.size = 1}}) {
    for (const Reduction reduction : {Reduction::kSum, Reduction::kMean, Reduction::kMax}) {
      const auto gradient = [&](const Sides& sides, std::int64_t inputs, std::int64_t outputs,
                                const Context& forward, const Context& backward) {
        const std::array tensors{
            slice(DType::kFloat16, inputs, 9), slice(DType::kFloat16, outputs, 9),
            slice(DType::kFloat16, outputs, 9), slice(DType::kFloat16, inputs, 9),
            tensor(DType::kInt32, {outputs, 9})};
        const Sides exact = counted(cloud, shape);
        fill_randomly(tensors[0], exact.input.fetch_rows(context_), 1);
        fill_randomly(tensors[2], exact.output.fetch_rows(context_), 2);
        pool(sides.map, {tensors[0], tensors[1], reduction, tensors[4]}, forward);
        prepare_gradients(sides.map, {.input = true}, *make_backend(forward));
        pool_gradient(sides.map, {tensors[2], tensors[3], reduction, tensors[4]}, backward);
        return tensors;
      };
      const Sides exact = counted(cloud, shape);
      const std::int64_t rows = exact.input.fetch_rows(context_);
      const auto expected =
          gradient(exact, rows, exact.output.fetch_rows(context_), context_, context_);

      const PaddedPoints points = padded_points(500);
      const Captured forward = start_capture();
      const Captured backward = start_capture();
      const Sides sides = sides_of(padded_sites(points, forward), shape, forward.context);
      const auto found = gradient(sides, sides.input.capacity(), sides.output.capacity(),
                                  forward.context, backward.context);
      set_points(points, cloud);
      EXPECT_FALSE(replay(forward));
      EXPECT_THAT(backward.capture->alarms(), IsEmpty());
      replay(backward);
      EXPECT_EQ(live_values(found[3], rows), live_values(expected[3], rows));
    }
  }
}

TEST_P(CapturedGradients, OfPointsAreTheirShareOfTheirVoxels) {
  constexpr int kCapacity = 9;
  const PaddedPoints points = padded_points(kCapacity);
  const Captured forward = start_capture();
  const CoordinateMap voxels = padded_sites(points, forward);
  const PaddedRows rows{as_matrix(points.coordinates.view).read_only(), points.live(), kCapacity};
  const IndexMap map =
      CheckedLinks::verify(padded_links(*Cloud::sites_of(voxels), rows, Match::kCell,
                                        Checks("test", context_.device), *forward.backend),
                           *forward.backend)
          .reversed();
  prepare_gradients(map, *forward.backend);
  const auto column = [&](const std::vector<double>& values = {}) {
    const Tensor made = tensor(DType::kFloat32, {kCapacity + 1, 1});
    fill(made, values);
    return made;
  };
  const Tensor features = column({1, 7, 3, 2});
  const Tensor pooled = column();
  const Tensor winners = tensor(DType::kInt32, {kCapacity + 1, 1});
  pool(map, {features, pooled, Reduction::kMax, winners}, forward.context);

  const Captured backward = start_capture();
  const Tensor upstream = column({6, 5});
  const Tensor of_mean = column();
  const Tensor of_max = column();
  pool_gradient(map, {upstream, of_mean, Reduction::kMean}, backward.context);
  pool_gradient(map, {upstream, of_max, Reduction::kMax, winners}, backward.context);
  EXPECT_THAT(backward.capture->alarms(), IsEmpty());
  set_points(points, on_a_line({4, 9, 4, 4}));
  EXPECT_FALSE(replay(forward));
  replay(backward);
  const auto first_four = [&](const Tensor& found) {
    std::vector<double> values = values_of(found);
    values.resize(4);
    return values;
  };
  EXPECT_THAT(first_four(of_mean), ::testing::ElementsAre(2, 5, 2, 2));
  EXPECT_THAT(first_four(of_max), ::testing::ElementsAre(0, 5, 6, 0));
}

VOXACT_ON_EACH_DEVICE(CapturedGradients);

}  // namespace
}  // namespace voxact::test
