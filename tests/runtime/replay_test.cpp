// A captured model beside one that counts its rows. On the CPU, ListedWork stands in for the graph.
#include <cmath>
#include <random>

#include "maps/link_steps.h"
#include "maps/order_steps.h"
#include "maps/padded_steps.h"
#include "runtime/executor.h"
#include "support/listed_work.h"
#include "support/model_file.h"
#include "support/rig.h"

namespace voxact::test {
namespace {

using namespace detail;

struct Input {
  std::vector<double> coordinates;
  std::vector<float> features;

  Input(int points, double extent, int samples) {
    std::mt19937 random(points);
    std::uniform_real_distribution<float> unit;
    for (int point = 0; point < points; ++point) {
      coordinates.push_back(7.0 - static_cast<double>(random() % samples));
      for (int axis = 0; axis < 2; ++axis) coordinates.push_back(extent * (unit(random) - 0.25));
      for (int channel = 0; channel < 8; ++channel) features.push_back(unit(random) - 0.5F);
    }
  }

  [[nodiscard]] std::int64_t points() const { return std::ssize(features) / 8; }
};

/// Each output's features, and then its coordinates.
using Results = std::vector<std::vector<double>>;

Results results_of(const std::vector<Output>& outputs, Backend& backend) {
  Results results;
  for (const Output& output : outputs) {
    for (const ConstTensorView& view : {output.features, output.coordinates}) {
      const OwnedTensor copy = copy_to(Device::cpu(), view, backend);
      results.push_back(values_in({copy.memory, copy.view}, *make_backend({})));
    }
  }
  return results;
}

void expect_close(const Results& found, const Results& expected, double tolerance) {
  ASSERT_EQ(found.size(), expected.size());
  for (std::size_t at = 0; at < found.size(); ++at) {
    ASSERT_EQ(found[at].size(), expected[at].size()) << "output " << at / 2;
    double error = 0;
    double size = 0;
    for (std::size_t i = 0; i < found[at].size(); ++i) {
      error = std::hypot(error, found[at][i] - expected[at][i]);
      size = std::hypot(size, expected[at][i]);
    }
    EXPECT_LE(error, at % 2 == 0 ? tolerance * size : 0) << "output " << at / 2;
  }
}

class Replay : public Rig {
 protected:
  Executor session(DType dtype = DType::kFloat32) {
    const auto capturer = [this](Backend& backend) {
      ++captures_;
      return on_gpu() ? backend.start_capture()
                      : std::make_shared<ListedWork>([this](const Step& step) { spy_(step); });
    };
    return {program(dtype), {context_}, capturer};
  }

  Results run(Executor& executor, const Input& input) {
    return results_of(executor.run(make_view(input.coordinates.data(), {input.points(), 3}),
                                   make_view(input.features.data(), {input.points(), 8})),
                      *backend_);
  }

  Results counted(const Input& input) {
    Executor executor(program(DType::kFloat64), {});
    return run(executor, input);
  }

  static std::shared_ptr<const Program> program(DType dtype) {
    return std::make_shared<Program>(load_program(model_of_everything(), {dtype}));
  }

  int captures_ = 0;
  ListedWork::Spy spy_ = [](const Step& /*step*/) {};
  Input usual_{400, 20, 2};
};

TEST_P(Replay, ServesEveryCloudThatFitsFromOneCapture) {
  for (const auto& [dtype, tolerance] :
       {std::pair{DType::kFloat32, 1e-4}, {DType::kFloat16, 5e-3}}) {
    captures_ = 0;
    Executor executor = session(dtype);
    for (const Input& input :
         {usual_, Input(37, 9, 5), Input(0, 1, 1), Input(450, 20, 2), Input(1, 1, 1)})
      expect_close(run(executor, input), counted(input), tolerance);
    EXPECT_EQ(captures_, 1);
  }
}

TEST_P(Replay, IsNotNeededOnTheFallbackPath) {
  Executor executor(program(DType::kFloat64), {context_});
  expect_close(run(executor, usual_), counted(usual_), 1e-12);
}

TEST_P(Replay, GrowsForMorePointsAndForAnyLevelThatOverflows) {
  Executor executor = session();
  int expected = 0;
  // All but the last have as many points as the first.
  for (const Input& input : {Input(300, 4, 1), Input(300, 17, 1), Input(300, 2, 40),
                             Input(300, 500, 1), Input(2500, 40, 1)}) {
    expect_close(run(executor, input), counted(input), 1e-4);
    EXPECT_EQ(captures_, ++expected);
  }
}

TEST_P(Replay, GivesTheSameBitsWhateverRanBefore) {
  Executor executor = session();
  const Input input(40, 1, 1);
  const Results first = run(executor, input);
  run(executor, {2500, 70, 3});
  for (int repeat = 0; repeat < 3; ++repeat) EXPECT_EQ(run(executor, input), first);
}

TEST_P(Replay, NamesABadPointAndKeepsItsCapture) {
  Executor executor = session();
  const Results first = run(executor, usual_);
  for (const auto& [lane, value, cause] : {std::tuple{1, std::nan(""), "not finite"},
                                           {0, 0.5, "batch index"},
                                           {2, 3e9, "outside the int32 range"}}) {
    Input bad = usual_;
    bad.coordinates[3 * 123 + lane] = value;
    EXPECT_THAT([&] { run(executor, bad); }, fails_with("point 123", cause));
  }
  Input lowest = usual_;
  lowest.coordinates[1] = INT32_MIN;
  EXPECT_THAT([&] { run(executor, lowest); }, fails_with("row 0 leaves int32"));
  EXPECT_EQ(run(executor, usual_), first);
  EXPECT_EQ(captures_, 1);
}

TEST_P(Replay, TakesInputFromTheDeviceAndFromViewsWithGaps) {
  Executor executor = session();
  const Results expected = run(executor, usual_);
  const Tensor coordinates = tensor(DType::kFloat64, {400, 3}, usual_.coordinates);
  const Tensor features =
      tensor(DType::kFloat32, {400, 8}, {usual_.features.begin(), usual_.features.end()});
  const std::vector<Output> outputs = executor.run(coordinates, features);
  EXPECT_EQ(outputs[0].features.device, GetParam());
  EXPECT_EQ(outputs[0].coordinates.device, GetParam());
  EXPECT_EQ(results_of(outputs, *backend_), expected);

  std::vector<float> spread;
  for (const float value : usual_.features) spread.insert(spread.end(), {value, NAN});
  ConstTensorView gaps = make_view(spread.data(), {400, 8});
  gaps.strides = {16, 2};
  const std::vector<Output> on_the_host = executor.run(coordinates, gaps);
  EXPECT_EQ(on_the_host[0].features.device, Device::cpu());
  EXPECT_EQ(results_of(on_the_host, *backend_), expected);
}

TEST_P(Replay, WorksAfterAllocationsHaveFailed) {
  const Input input(9, 3, 1);
  const Results expected = counted(input);
  Executor executor = session();
  const int constants = allocator_.live;
  int failures = 0;
  for (bool failed = true; failed; failures += static_cast<int>(failed)) {
    allocator_.refuse_in = 3 * failures;
    try {
      expect_close(run(executor, input), expected, 1e-4);
      failed = false;
    } catch (const OutOfMemory& error) {
      EXPECT_THAT(error.what(), ::testing::ContainsRegex("^[a-z_]+ wanted [0-9]+ bytes"));
      EXPECT_EQ(allocator_.live, constants);
    }
  }
  EXPECT_GT(failures, 50);
}

VOXACT_ON_EACH_DEVICE(Replay);

class CorruptedReplay : public Replay {
 protected:
  template <class Victim>
  void expect_caught(const std::function<void(const Victim&)>& corrupt, const char* subject) {
    Executor executor = session();
    const Results first = run(executor, usual_);
    const ListedWork::Spy idle = std::exchange(spy_, [&](const Step& step) {
      if (const auto* const victim = step.get_if<Victim>()) corrupt(*victim);
    });
    EXPECT_THAT([&] { run(executor, usual_); }, fails_with<VerificationError>(subject));
    spy_ = idle;
    EXPECT_EQ(run(executor, usual_), first);
  }
};

TEST_P(CorruptedReplay, FollowsNoBadIndexAndSaysSo) {
  constexpr Row kFar = 1 << 29;
  expect_caught<PackEntries>([](const PackEntries& step) { step.layout.row_at[0] = kFar; },
                             "breaks the layout");
  expect_caught<LinkRows>([](const LinkRows& step) { step.links.sites[5] = kFar; }, "an index map");
  expect_caught<ListGroups>([](const ListGroups& step) { step.source_at[5] = kFar; },
                            "an index map");
  expect_caught<ListGroups>([](const ListGroups& step) { step.starts[1] = kFar; }, "an index map");
}

INSTANTIATE_TEST_SUITE_P(On, CorruptedReplay, ::testing::Values(Device::cpu()), device_name);

}  // namespace
}  // namespace voxact::test
