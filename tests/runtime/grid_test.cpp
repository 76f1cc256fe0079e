// Dense grids and generated voxels in a capture, against plain loops.
#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "ops/grid_steps.h"
#include "runtime/executor.h"
#include "support/listed_work.h"
#include "support/model_file.h"
#include "support/rig.h"

namespace voxact::test {
namespace {

using namespace detail;
using ::testing::ElementsAre;

constexpr int kHeight = 6;
constexpr int kWidth = 7;
constexpr int kChannels = 11;
constexpr auto kSettings = "'dimension':2,'channels':11";
constexpr auto kBox = "'size':[6,7],'origin':[0,0],'spacing':[1,1]";

/// Small whole numbers, which every dtype holds, on some cells of each sample but the second.
struct Cells {
  int samples;
  std::vector<int> coordinates;
  std::vector<float> features;
  std::map<std::array<int, 4>, double> grid;

  Cells(int count, unsigned seed) : samples(count) {
    std::mt19937 random(seed);
    for (int cell = samples * kHeight * kWidth - 1; cell >= 0; --cell) {
      const int sample = cell / (kHeight * kWidth);
      if (sample == 1 || (cell + seed) % 3 != 0) continue;
      const int y = cell / kWidth % kHeight;
      coordinates.insert(coordinates.end(), {sample, y, cell % kWidth});
      for (int channel = 0; channel < kChannels; ++channel) {
        grid[{sample, channel, y, cell % kWidth}] =
            features.emplace_back(static_cast<float>(1 + random() % 9));
      }
    }
  }

  /// `value(sample, channel, y, x)` for each element, with the axes in `order`.
  template <class Value>
  [[nodiscard]] std::vector<double> listed(std::array<int, 3> order, std::array<int, 3> lengths,
                                           const Value& value) const {
    std::vector<double> values;
    std::array<int, 3> at = {};
    for (int sample = 0; sample < samples; ++sample) {
      for (at[order[0]] = 0; at[order[0]] < lengths[order[0]]; ++at[order[0]]) {
        for (at[order[1]] = 0; at[order[1]] < lengths[order[1]]; ++at[order[1]]) {
          for (at[order[2]] = 0; at[order[2]] < lengths[order[2]]; ++at[order[2]])
            values.push_back(value(sample, at[0], at[1], at[2]));
        }
      }
    }
    return values;
  }

  double operator()(int sample, int channel, int y, int x) const {
    const auto found = grid.find({sample, channel, y, x});
    return found == grid.end() ? 0 : found->second;
  }
};

class DenseGrid : public Rig {
 protected:
  DenseGrid() {
    file_.add("points");
    input_ = file_.add("input");
  }

  /// Returns the points' features on their sites, and those sites.
  std::vector<int> add_sites() {
    const int sites = file_.add("voxelize", {0}, "'stride':[1,1]");
    return {file_.add("scatter", {input_, 0, sites}, "'match':'cell','reduction':'sum'"), sites};
  }

  Executor session(const std::vector<int>& outputs, DType dtype = DType::kFloat32,
                   const std::string& settings = kSettings) {
    const auto capturer = [this](Backend& backend) {
      ++captures_;
      return on_gpu() ? backend.start_capture()
                      : std::make_shared<ListedWork>([this](const Step& step) { spy_(step); });
    };
    return {std::make_shared<Program>(load_program(file_.bytes(settings, outputs), {dtype})),
            {context_},
            capturer};
  }

  static std::vector<Output> run(Executor& executor, const Cells& cells) {
    const std::int64_t rows = std::ssize(cells.coordinates) / 3;
    return executor.run(make_view(cells.coordinates.data(), {rows, 3}),
                        make_view(cells.features.data(), {rows, kChannels}),
                        {.samples = cells.samples});
  }

  static std::vector<double> values(const ConstTensorView& view) {
    std::vector<double> found;
    found.reserve(view.shape[0] * view.shape[1]);
    for (std::int64_t at = 0; at < view.shape[0] * view.shape[1]; ++at)
      found.push_back(as_matrix(view).load<double>(at / view.shape[1], at % view.shape[1]));
    return found;
  }

  ModelFile file_;
  int input_;
  int captures_ = 0;
  ListedWork::Spy spy_ = [](const Step& /*step*/) {};
};

TEST_P(DenseGrid, IsWrittenInAnyOrderOfItsAxesAndAnyDType) {
  const std::vector<int> x = add_sites();
  std::vector<std::array<int, 3>> orders;
  std::vector<int> outputs;
  std::array order{0, 1, 2};
  for (bool more = true; more; more = std::ranges::next_permutation(order).found) {
    orders.push_back(order);
    outputs.push_back(file_.add(
        "dense", x,
        text(kBox, ",'shape':[2,231],'order':[", order[0], ",", order[1], ",", order[2], "]")));
  }
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64}) {
    captures_ = 0;
    Executor executor = session(outputs, dtype);
    for (const Cells& cells : {Cells(3, 0), Cells(3, 1), Cells(2, 2)}) {
      const std::vector<Output> found = run(executor, cells);
      for (std::size_t at = 0; at < orders.size(); ++at) {
        EXPECT_THAT(found[at].shape, ElementsAre(cells.samples, 2, 231));
        EXPECT_EQ(values(found[at].features),
                  cells.listed(orders[at], {kChannels, kHeight, kWidth}, cells));
      }
    }
    EXPECT_EQ(captures_, 2) << "one for each number of samples";
  }
}

TEST_P(DenseGrid, FoldsAnAxisIntoTheChannelsOfAConcatenation) {
  const std::vector<int> x = add_sites();
  const int line = file_.add("grid", {}, "'size':[7]");
  const std::string folding = text(kBox, ",'order':[2,0,1]");
  const int joined = file_.add("cat", {file_.add("dense", {x[0], x[1], line}, folding),
                                       file_.add("dense", {x[0], x[1], line}, folding)});
  Executor executor = session({joined});
  const Cells cells(3, 0);
  const auto twice = [&](int sample, int channel, int y, int column) {
    return cells(sample, channel % kChannels, y, column);
  };
  EXPECT_EQ(values(run(executor, cells)[0].features),
            cells.listed({2, 0, 1}, {2 * kChannels, kHeight, kWidth}, twice));
}

TEST_P(DenseGrid, ConvolvesAndResamplesAlongMapsThatNoReplayBuilds) {
  const std::vector<int> x = add_sites();
  const int all = file_.add("grid", {}, "'size':[6,7]");
  const int few = file_.add("grid", {}, "'size':[2,2]");
  const int full = file_.add("dense", {x[0], x[1], all}, text(kBox, ",'order':[1,2,0]"));
  const int sums =
      file_.add("conv", {full, all, all},
                text(ModelFile::kernel(3), ",'groups':11,",
                     file_.tensor("weight", {9, 1, kChannels}, std::vector<float>(99, 1))));
  const int picked = file_.add("resample", {sums, all, few},
                               "'reduction':'sum','taps':[{'to':[1],'from':[5]},"
                               "{'to':[0,0,1],'from':[0,3,6],'weights':[1,0.5,2]}]");
  Executor executor = session({file_.add("dense", {picked, few},
                                         "'size':[2,2],'origin':[0,0],'spacing':[1,1],"
                                         "'order':[0,1,2],'shape':[11,2,2]")});
  int constant_steps = 0;
  spy_ = [&](const Step& step) {
    constant_steps +=
        static_cast<int>(step.get_if<StageGrid>() != nullptr || step.get_if<LinkTaps>() != nullptr);
  };
  for (const Cells& cells : {Cells(3, 0), Cells(3, 1)}) {
    const auto expected = [&](int sample, int channel, int y, int column) {
      const auto around = [&](int centre) {
        double sum = 0;
        for (int at = 0; at < 9; ++at)
          sum += cells(sample, channel, 4 + at / 3, centre - 1 + at % 3);
        return sum;
      };
      return y == 0 ? 0 : column == 0 ? around(0) + around(3) / 2 : 2 * around(6);
    };
    EXPECT_EQ(values(run(executor, cells)[0].features),
              cells.listed({0, 1, 2}, {kChannels, 2, 2}, expected));
  }
  EXPECT_EQ(captures_, 1);
  EXPECT_EQ(constant_steps, 0);
}

TEST_P(DenseGrid, GivesSitesTheirCells) {
  const std::vector<int> x = add_sites();
  const int all = file_.add("grid", {}, "'size':[7,7]");
  const int full = file_.add("dense", {x[0], x[1], all},
                             "'size':[7,7],'origin':[0,0],'spacing':[1,1],'order':[1,2,0]");
  Executor executor =
      session({file_.add("from_dense", {full, all, x[1]}, "'origin':[-1,0],'spacing':[1,1]")});
  for (const Cells& cells : {Cells(3, 0), Cells(3, 1)}) {
    std::vector<double> below;
    for (auto site = cells.coordinates.begin(); site != cells.coordinates.end(); site += 3) {
      for (int channel = 0; channel < kChannels; ++channel)
        below.push_back(cells(site[0], channel, site[1] + 1, site[2]));
    }
    EXPECT_EQ(values(run(executor, cells)[0].features), below);
  }
}

TEST_P(DenseGrid, NamesARowOutsideIt) {
  Executor executor =
      session({file_.add("dense", add_sites(), text(kBox, ",'order':[0,1,2],'shape':[462]"))});
  const Cells good(1, 0);
  for (const auto& [lane, value] : {std::pair{0, 1}, {0, -1}, {1, kHeight}, {2, -1}}) {
    Cells bad = good;
    bad.coordinates[3 * 4 + lane] = value;
    EXPECT_THAT([&] { run(executor, bad); }, fails_with("row 4", "not in the dense grid"));
    EXPECT_EQ(values(run(executor, good)[0].features),
              good.listed({0, 1, 2}, {kChannels, kHeight, kWidth}, good));
  }
}

TEST_P(DenseGrid, RefusesAFileWhoseGridsDoNotFit) {
  const std::vector<int> x = add_sites();
  const int all = file_.add("grid", {}, "'size':[6,7]");
  const int five = file_.add("grid", {}, "'size':[5]");
  const int full = file_.add("dense", {x[0], x[1], all}, text(kBox, ",'order':[1,2,0]"));
  const std::string taps = "'reduction':'sum','taps':[{'to':[0],'from':[0]},";
  const ModelFile sound = file_;
  const auto expect_refused = [&](const char* op, const std::vector<int>& inputs,
                                  const std::string& attributes, const char* cause) {
    file_ = sound;
    const int node = file_.add(op, inputs, attributes);
    EXPECT_THAT([&] { session({node}); }, fails_with(cause));
  };
  expect_refused("grid", {}, "'size':[65536,65536]", "more cells than the limit");
  expect_refused("dense", x, text(kBox, ",'order':[0,1,1],'shape':[462]"), "each number");
  expect_refused("dense", x, text(kBox, ",'order':[0,1,2],'shape':[461]"), "462 elements");
  expect_refused("dense", {x[0], x[1], five}, text(kBox, ",'order':[0,1,2]"), "cannot cut");
  expect_refused("dense", {x[0], x[1], x[1]}, text(kBox, ",'order':[0,1,2]"), "needs a grid");
  expect_refused("resample", {full, all, five}, taps + "{}]", "same samples and axes");
  expect_refused("resample", {full, all, all}, taps + "{'to':[0],'from':[7]}]", "from 0 to 6");
  expect_refused("resample", {full, all, all}, taps + "{'to':[0,1],'from':[0]}]", "one length");
}

TEST_P(DenseGrid, GeneratesTheEarliestVoxelsFromTheirEarliestPoints) {
  const int voxels = file_.add("generate_voxels", {input_},
                               "'low':[-1,0],'voxel_size':[0.5,2],'size':[4,3],'most_voxels':2");
  const auto add = [&](const char* gives) {
    return file_.add("voxel_points", {input_, voxels}, text("'most_points':2,'gives':", gives));
  };
  Executor executor = session({add("'count'"), add("'sum'"), add("'points_and_mean'")},
                              DType::kFloat32, "'dimension':2,'channels':2");
  const std::vector<float> points{0.5, 1, 9, 9, -1, 5, 0.75, 1.5, NAN, 0, 0.5, 0, 0, 0};
  std::vector<int> samples(7, 0);
  const auto run_first = [&](std::int64_t count) {
    return executor.run(make_view(samples.data(), {count, 1}),
                        make_view(points.data(), {count, 2}));
  };
  const std::vector<Output> found = run_first(7);
  EXPECT_THAT(values(found[0].coordinates), ElementsAre(0, 0, 3, 0, 2, 0));
  EXPECT_THAT(values(found[0].features), ElementsAre(2, 1));
  EXPECT_THAT(values(found[1].features), ElementsAre(1.25, 2.5, -1, 5));
  EXPECT_THAT(values(found[2].features), ElementsAre(0.5, 1, 0.75, 1.5, -1, 5, -1, 5));
  EXPECT_THAT(values(run_first(2)[1].features), ElementsAre(0.5, 1));
  EXPECT_EQ(captures_, 1);
  samples[3] = 1;
  EXPECT_THAT([&] { run_first(7); }, fails_with("point 3", "takes one cloud"));
}

TEST_P(DenseGrid, VoxelizesThePositionsInItsFeatures) {
  const int voxels = file_.add("voxelize_features", {input_}, "'voxel_size':[0.5,2]");
  const int rows = file_.add("all_rows", {voxels});
  Executor executor =
      session({file_.add("scatter", {input_, rows, voxels}, "'match':'cell','reduction':'mean'")},
              DType::kFloat32, "'dimension':2,'channels':2");
  std::vector<float> points{-0.25, 3, -0.5, 2, -0.5, 2};
  const std::vector<int> samples{4, 4, 0};
  const auto run_all = [&] {
    return executor.run(make_view(samples.data(), {3, 1}), make_view(points.data(), {3, 2}))[0];
  };
  const Output found = run_all();
  EXPECT_THAT(values(found.coordinates), ElementsAre(4, -1, 1, 0, -1, 1));
  EXPECT_THAT(values(found.features), ElementsAre(-0.375, 2.5, -0.5, 2));
  points[3] = INFINITY;
  EXPECT_THAT(run_all, fails_with("point 1", "not finite"));
}

VOXACT_ON_EACH_DEVICE(DenseGrid);

}  // namespace
}  // namespace voxact::test
