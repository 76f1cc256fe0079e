// Unions, selections and reductions across rows, counted and captured, beside plain loops.
#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "maps/selection_steps.h"
#include "runtime/executor.h"
#include "support/listed_work.h"
#include "support/model_file.h"
#include "support/rig.h"

namespace voxact::test {
namespace {

using namespace detail;

/// (batch, x), and then two features.
using Line = std::vector<double>;
using Lines = std::vector<Line>;
constexpr int kScore = 2;

/// Distinct sites, with few scores, so that many tie.
Lines cloud(int points, int samples) {
  std::mt19937 random(points);
  Lines lines;
  for (int point = 0; point < points; ++point) {
    const auto number = [&](int range) { return static_cast<double>(random() % range); };
    lines.push_back({number(samples), point - 150.0, number(17) - 8, number(9) / 4});
  }
  return lines;
}

Lines where(Lines lines, const std::function<bool(const Line&)>& keeps) {
  std::erase_if(lines, std::not_fn(keeps));
  return lines;
}

Lines best(Lines lines, std::size_t wanted, bool largest = true) {
  // In a cloud, x rises with the row.
  std::ranges::sort(lines, {}, [&](const Line& line) {
    return std::pair{largest ? -line[kScore] : line[kScore], line[1]};
  });
  lines.resize(std::min(wanted, lines.size()));
  return lines;
}

class Rows : public Rig {
 protected:
  Rows() {
    file_.add("points");
    sites_ = file_.add("voxelize", {0}, "'stride':[1]");
    x_ = file_.add("scatter", {input_ = file_.add("input"), 0, sites_},
                   "'match':'cell','reduction':'first'");
    score_ = column(x_, 0);
  }

  int column(int x, int first) {
    return file_.add("columns", {x}, text("'first':", first, ",'count':1"));
  }
  int positive(int x) {
    return file_.add("greater", {x, file_.add("fill", {x}, "'parameters':[0]")});
  }
  int top(int groups, const std::string& numbers, bool largest = true) {
    const int wanted = file_.add("by_batch", {groups}, "'numbers':" + numbers);
    const int rows =
        file_.add("top", {sites_, score_, wanted}, largest ? "'largest':true" : "'largest':false");
    return file_.add("take", {x_, sites_, rows});
  }

  [[nodiscard]] std::shared_ptr<const Program> program(int output, DType dtype) const {
    const std::string settings = "'dimension':1,'channels':2,'dtype':'float32'";
    return std::make_shared<Program>(load_program(file_.bytes(settings, {output}), {dtype}));
  }

  Executor captured(int output, DType dtype = DType::kFloat32) {
    return {program(output, dtype), {context_}, [this](Backend& backend) {
              ++captures_;
              return on_gpu()
                         ? backend.start_capture()
                         : std::make_shared<ListedWork>([this](const Step& step) { spy_(step); });
            }};
  }

  /// Each row's coordinates, and then its features.
  Lines run(Executor& executor, const Lines& input) {
    std::array<std::vector<double>, 2> halves;
    for (const Line& line : input) {
      for (int at = 0; at < 4; ++at) halves[at / 2].push_back(line[at]);
    }
    const Output output = executor.run(make_view(halves[0].data(), {std::ssize(input), 2}),
                                       make_view(halves[1].data(), {std::ssize(input), 2}))[0];
    Lines lines(output.features.shape[0]);
    for (const ConstTensorView& view : {output.coordinates, output.features}) {
      for (std::int64_t row = 0; row < view.shape[0]; ++row) {
        for (int at = 0; at < view.shape[1]; ++at)
          lines[row].push_back(as_matrix(view).load<double>(row, at));
      }
    }
    return lines;
  }

  /// The second cloud fits the capture of the first, and the fourth outgrows it.
  void expect_results(int output, const std::function<Lines(const Lines&)>& expected) {
    Executor counted(program(output, DType::kFloat64), {context_});
    std::array replayed{captured(output), captured(output, DType::kFloat16),
                        captured(output, DType::kBFloat16)};
    for (const Lines& input : {cloud(60, 2), cloud(9, 3), Lines(), cloud(300, 30)}) {
      EXPECT_EQ(run(counted, input), expected(input));
      for (Executor& executor : replayed) EXPECT_EQ(run(executor, input), expected(input));
    }
    EXPECT_EQ(captures_, 2 * std::ssize(replayed));
  }

  ModelFile file_;
  int sites_;
  int input_;
  int x_;
  int score_;
  int captures_ = 0;
  ListedWork::Spy spy_ = [](const Step& /*step*/) {};
};

TEST_P(Rows, AMaskKeepsItsSitesInTheirOrder) {
  const int kept = file_.add("select", {sites_, positive(score_)});
  expect_results(file_.add("take", {x_, sites_, kept}), [](const Lines& input) {
    return where(input, [](const Line& line) { return line[kScore] > 0; });
  });
}

TEST_P(Rows, ChosenPointsGoBackToTheirPlacesAmongZeros) {
  const int kept = file_.add("select", {0, positive(column(input_, 0))});
  const int taken = file_.add("take", {input_, 0, kept});
  expect_results(file_.add("take", {taken, kept, 0}), [](Lines lines) {
    for (Line& line : lines) {
      if (line[kScore] <= 0) line[2] = line[3] = 0;
    }
    return lines;
  });
}

TEST_P(Rows, TheBestOfEachSampleComeFirstAndTiesFallToTheLowerRow) {
  expect_results(top(file_.add("batches", {sites_}), "[7,0,2]"), [](const Lines& input) {
    Lines all;
    for (int batch = 0; batch < 30; ++batch) {
      const Lines own = where(input, [&](const Line& line) { return line[0] == batch; });
      std::ranges::copy(best(own, batch == 0 ? 7 : batch == 1 ? 0 : 2), std::back_inserter(all));
    }
    return all;
  });
}

TEST_P(Rows, TheLeastOfTheWholeBatchMayBeAllOfIt) {
  expect_results(top(file_.add("whole"), "[20]", false),
                 [](const Lines& input) { return best(input, 20, false); });
}

TEST_P(Rows, RankNotANumberHighestAndTellApartTheLastDigit) {
  Lines input = cloud(8, 1);
  const std::array<double, 8> scores{-0.0,      std::nan(""), 1,        0.0,
                                     -HUGE_VAL, 1 + 0x1p-50,  HUGE_VAL, -0.0};
  for (int row = 0; row < 8; ++row) input[row][kScore] = scores[row];
  Executor executor(program(top(file_.add("whole"), "[8]"), DType::kFloat64), {context_});
  std::vector<double> order;
  for (const Line& line : run(executor, input)) order.push_back(line[1] + 150);
  EXPECT_THAT(order, ::testing::ElementsAre(1, 6, 5, 2, 0, 3, 7, 4));
}

TEST_P(Rows, AUnionListsEachMapInTurnOrTheLargestFirst) {
  const int kept = file_.add("select", {sites_, positive(score_)});
  const int taken = file_.add("take", {x_, sites_, kept});
  for (const bool largest_first : {false, true}) {
    captures_ = 0;
    const int both =
        file_.add("union", {kept, sites_}, largest_first ? "'largest_first':true" : "");
    expect_results(file_.add("take", {taken, kept, both}), [&](Lines lines) {
      for (Line& line : lines) {
        if (line[kScore] <= 0) line[2] = line[3] = 0;
      }
      if (largest_first) return lines;
      std::ranges::sort(lines, {},
                        [](const Line& line) { return std::pair{line[kScore] <= 0, line[1]}; });
      return lines;
    });
  }
}

TEST_P(Rows, PartsLieEndToEnd) {
  const int kept = file_.add("select", {sites_, positive(score_)});
  const int both = file_.add("end_to_end", {kept, 0});
  const int first = file_.add("place", {file_.add("take", {x_, sites_, kept}), both}, "'part':0");
  expect_results(file_.add("add", {first, file_.add("place", {input_, both}, "'part':1")}),
                 [](const Lines& input) {
                   Lines lines = where(input, [](const Line& line) { return line[kScore] > 0; });
                   lines.insert(lines.end(), input.begin(), input.end());
                   return lines;
                 });
}

TEST_P(Rows, EachRowGetsItsSamplesSum) {
  const int groups = file_.add("batches", {sites_});
  const int sums = file_.add("reduce", {x_, sites_, groups}, "'reduction':'sum'");
  expect_results(file_.add("spread", {sums, groups, sites_}), [](const Lines& input) {
    Lines lines = input;
    for (Line& line : lines) {
      line[2] = line[3] = 0;
      for (const Line& other : input) {
        for (int at = 2; at < 4; ++at) line[at] += other[0] == line[0] ? other[at] : 0;
      }
    }
    return lines;
  });
}

TEST_P(Rows, TheWholeBatchHasOneMaximum) {
  const int largest =
      file_.add("reduce", {score_, sites_, file_.add("whole")}, "'reduction':'max'");
  expect_results(largest, [](const Lines& input) {
    return Lines{{0, 0, input.empty() ? 0 : best(input, 1)[0][kScore]}};
  });
}

TEST_P(Rows, CoordinatesBecomeFeaturesAndFeaturesCoordinates) {
  const int own = file_.add("coordinates", {sites_});
  const int places = file_.add("points_at", {file_.add("cat", {column(own, 0), score_})});
  expect_results(file_.add("take", {own, sites_, places}), [](Lines lines) {
    for (Line& line : lines) line = {line[0], line[kScore], line[0], line[1]};
    return lines;
  });
}

TEST_P(Rows, ABatchIndexThatNoListHasIsNamed) {
  Executor executor = captured(top(file_.add("batches", {sites_}), "[3]"));
  const Lines input = cloud(40, 2);
  const Lines first = run(executor, input);
  for (const int batch : {-1, 1 << 20}) {
    Lines bad = input;
    bad[7][0] = batch;
    EXPECT_THAT([&] { run(executor, bad); }, fails_with("an entry for each sample", text(batch)));
  }
  EXPECT_EQ(run(executor, input), first);
}

TEST_P(Rows, AFileMustNameRowsThatBelongTogether) {
  const ModelFile good = file_;
  const auto expect_refused = [&](int output, const char* cause) {
    EXPECT_THAT([&] { std::ignore = program(output, DType::kFloat32); }, fails_with(cause));
    file_ = good;
  };
  expect_refused(file_.add("take", {x_, sites_, 0}), "a choice of them");
  expect_refused(file_.add("select", {0, score_}), "the rows that its input 1 lies on");
  expect_refused(file_.add("select", {sites_, x_}), "one channel");
  expect_refused(top(sites_, "[1]"), "features on groups");
  expect_refused(file_.add("spread", {x_, sites_, sites_}), "needs groups");
  expect_refused(file_.add("points_at", {score_}), "needs 2 channels");
  expect_refused(file_.add("union", {sites_, 0}), "needs sites");
}

VOXACT_ON_EACH_DEVICE(Rows);

class CorruptedRows : public Rows {
 protected:
  template <class Victim>
  void expect_caught(int output, const std::function<void(const Victim&)>& corrupt) {
    Executor executor = captured(output);
    const Lines input = cloud(60, 2);
    const Lines first = run(executor, input);
    const ListedWork::Spy idle = std::exchange(spy_, [&](const Step& step) {
      if (const auto* const victim = step.get_if<Victim>()) corrupt(*victim);
    });
    EXPECT_THAT([&] { run(executor, input); }, fails_with<VerificationError>("verification"));
    spy_ = idle;
    EXPECT_EQ(run(executor, input), first);
  }
};

TEST_P(CorruptedRows, FollowNoBadIndexAndSaySo) {
  constexpr Row kFar = 1 << 29;
  const int output = top(file_.add("batches", {sites_}), "[9]");
  expect_caught<KeyRanks>(output, [](const KeyRanks& step) { step.row_at[3] = kFar; });
  expect_caught<KeyRanks>(output, [](const KeyRanks& step) { step.row_at[3] = step.row_at[4]; });
  expect_caught<ListChosen>(output, [](const ListChosen& step) { step.source_of[2] = kFar; });
  expect_caught<ListChosen>(
      output, [](const ListChosen& step) { std::swap(step.source_of[2], step.source_of[3]); });
}

INSTANTIATE_TEST_SUITE_P(On, CorruptedRows, ::testing::Values(Device::cpu()), device_name);

}  // namespace
}  // namespace voxact::test
