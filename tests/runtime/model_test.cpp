#include <cmath>
#include <thread>

#include "runtime/executor.h"
#include "support/model_file.h"
#include "support/rig.h"

namespace voxact::test {
namespace {

using namespace detail;
using ::testing::ElementsAre;

/// Size-3 sums along one axis; then 2x - 25; plus the input; ReLU; joined with the input.
std::string model_bytes(const std::string& fields = "'fields':['z']") {
  ModelFile file;
  const int points = file.add("points");
  const int sites = file.add("voxelize", {points}, "'stride':[1]");
  const int x =
      file.add("scatter", {file.add("input"), points, sites}, "'match':'cell','reduction':'mean'");
  const int sums =
      file.add("conv", {x, sites, sites},
               ModelFile::kernel(3) + ",'groups':1," + file.tensor("weight", {3, 1, 1}, {1, 1, 1}));
  const int scaled = file.add(
      "affine", {sums}, file.tensor("scale", {1}, {2}) + "," + file.tensor("bias", {1}, {-25}));
  const int y = file.add("relu", {file.add("add", {x, scaled})}, "'parameters':[0]");
  return file.bytes("'dimension':1,'channels':1,'voxel_size':2," + fields,
                    {file.add("cat", {y, x})});
}

/// The first channel for `copies` samples of x = 0, 1, 3 with f = 1, 10, 100.
std::vector<float> run_line(Session& session, int copies = 1) {
  std::vector<int> coordinates;
  std::vector<double> features;
  for (int sample = 0; sample < copies; ++sample) {
    coordinates.insert(coordinates.end(), {sample, 0, sample, 1, sample, 3});
    features.insert(features.end(), {1, 10, 100});
  }
  const ConstTensorView out = session
                                  .run(make_view(coordinates.data(), {3 * copies, 2}),
                                       make_view(features.data(), {3 * copies, 1}))[0]
                                  .features;
  std::vector<float> last(3);
  for (int row = 0; row < 3; ++row) last[row] = as_matrix(out).load<float>(3 * copies - 3 + row);
  return last;
}

class Sessions : public Rig {
 protected:
  Model model_ = load_model(model_bytes());
};

TEST_P(Sessions, FuseAConvolutionWithAllAfterItAndCopyNothing) {
  const Program program = load_program(model_bytes(), {});
  EXPECT_EQ(program.graph.info.operations, 6);
  EXPECT_EQ(program.graph.info.passes, 2);
  Session session(model_, {context_});
  EXPECT_THAT(run_line(session), ElementsAre(0, 7, 275));
  EXPECT_EQ(session.graph_choice().replays, on_gpu());
}

TEST_P(Sessions, SayWhyTheyHaveNoGraph) {
  Session wide(load_model(model_bytes(), {DType::kFloat64}), {context_});
  context_.verification = Verification::kFull;
  Session careful(model_, {context_});
  for (const auto& [session, cause] :
       {std::pair{&wide, "fallback"}, {&careful, "full verification"}}) {
    EXPECT_THAT(run_line(*session), ElementsAre(0, 7, 275));
    EXPECT_FALSE(session->graph_choice().replays);
    EXPECT_THAT(session->graph_choice().reason, ::testing::HasSubstr(on_gpu() ? cause : "CPU"));
  }
}

TEST_P(Sessions, GrowToFitAndThenKeepTheirMemory) {
  {
    Session session(model_, {context_});
    run_line(session);
    run_line(session, 500);
    const int held = allocator_.live;
    for (const int copies : {2, 501})
      EXPECT_THAT(run_line(session, copies), ElementsAre(0, 7, 275));
    EXPECT_EQ(allocator_.live, held);
  }
  EXPECT_EQ(allocator_.live, 0);
}

TEST_P(Sessions, HoldNothingIfThereIsNoRoomForTheirConstants) {
  if (!on_gpu()) GTEST_SKIP() << "on the CPU, a session reads the model's own tensors";
  allocator_.refuse_in = 1;
  EXPECT_THAT([&] { return Session(model_, {context_}); },
              fails_with<OutOfMemory>("Session wanted"));
  EXPECT_EQ(allocator_.live, 0);
  Session session(model_, {context_});
  EXPECT_THAT(run_line(session), ElementsAre(0, 7, 275));
}

TEST_P(Sessions, WorkAfterEachAllocationHasFailed) {
  int failures = 0;
  for (bool failed = true; failed; failures += static_cast<int>(failed)) {
    Session session(model_, {context_});
    const int constants = allocator_.live;
    allocator_.refuse_in = failures;
    try {
      run_line(session);
      failed = false;
    } catch (const OutOfMemory& error) {
      EXPECT_THAT(error.what(), ::testing::ContainsRegex("^[a-z_]+ wanted [0-9]+ bytes"));
      EXPECT_EQ(allocator_.live, constants);
      EXPECT_THAT(run_line(session), ElementsAre(0, 7, 275));
    }
  }
  EXPECT_GT(failures, 10);
}

TEST_P(Sessions, RefuseMorePointsThanTheCallerAllowed) {
  Session session(model_, {.context = context_, .max_points = 5});
  EXPECT_THAT([&] { run_line(session, 2); }, fails_with("got 6 points", "at most 5"));
  EXPECT_THAT(run_line(session), ElementsAre(0, 7, 275));
}

TEST_P(Sessions, ShareAModelBetweenThreads) {
  std::array<std::jthread, 4> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      Session session(model_, {{GetParam()}});
      // The last is large enough for each step to have several workers too.
      for (const int copies : {1, 40, 2, 300, 7, 6000})
        EXPECT_THAT(run_line(session, copies), ElementsAre(0, 7, 275));
    });
  }
}

TEST_P(Sessions, LabelEachPointInItsPlace) {
  Session session(model_, {context_});
  const double nan = std::nan("");
  const PointCloud cloud{
      "", {"x", "y", "z"}, {0.5, 0, 1, nan, 0, 5, 6.1, 0, 100, 2, 0, 10, 7.9, 0, 100}};
  EXPECT_THAT(session.label(cloud), ElementsAre(1, -1, 0, 1, 0));
}

TEST_P(Sessions, LabelRefusesAnotherScaleUntilItIsRescaled) {
  const Model model =
      load_model(model_bytes("'fields':['intensity'],'ranges':{'intensity':[1,100]}"));
  Session session(model, {context_});
  const PointCloud cloud{
      "", {"x", "y", "z", "intensity"}, {0.5, 0, 0, 256, 6.1, 0, 0, 25600, 2, 0, 0, 2560}};
  EXPECT_THAT([&] { session.label(cloud); },
              ::testing::ThrowsMessage<InvalidArgument>(::testing::HasSubstr("on another scale")));
  EXPECT_THAT(session.label(cloud, {.scales = {{"intensity", 1.0 / 256}}}), ElementsAre(1, 0, 1));
}

VOXACT_ON_EACH_DEVICE(Sessions);

TEST(Model, RefusesEveryTruncationAndSurvivesEveryChangedByte) {
  const std::string bytes = model_bytes();
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THAT([&] { load_program(bytes.substr(0, size), {}); }, fails_with("cut short")) << size;
  }
  std::size_t refused = 0;
  const std::string_view letters = "0129-";
  for (std::size_t at = 0; at < bytes.size() * letters.size(); ++at) {
    std::string changed = bytes;
    changed[at / letters.size()] = letters[at % letters.size()];
    try {
      Executor executor(std::make_shared<Program>(load_program(changed, {})), {});
      const std::array<float, 4> values{0, 0, 0, 1};
      executor.run(make_view(values.data(), {2, 2}), make_view(values.data(), {2, 1}));
    } catch (const InvalidArgument&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, bytes.size() * letters.size() * 9 / 10);
}

}  // namespace
}  // namespace voxact::test
