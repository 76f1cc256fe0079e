#include <unistd.h>

#include <cmath>
#include <fstream>
#include <iomanip>
#include <thread>

#include "runtime/executor.h"
#include "support/rig.h"

namespace voxact::test {
namespace {

using namespace detail;
using ::testing::ElementsAre;

/// Size-3 sums along one axis; then 2x - 25; plus the input; ReLU; joined with the input.
std::string model_bytes() {
  const std::string graph =
      R"({"dimension":1,"channels":1,"dtype":"float32","voxel_size":2,"fields":["z"],"outputs":[8],"nodes":[)"
      R"({"op":"points","inputs":[]},{"op":"input","inputs":[]},)"
      R"({"op":"voxelize","inputs":[0],"stride":[1]},)"
      R"({"op":"scatter","inputs":[1,0,2],"match":"cell","reduction":"mean"},)"
      R"({"op":"conv","inputs":[3,2,2],"groups":1,"weight":"w","kernel":{"region":"cube","size":[3],)"
      R"("stride":[1],"dilation":[1],"offsets":[],"transposed":false,"generative":false}},)"
      R"({"op":"affine","inputs":[4],"scale":"s","bias":"b"},{"op":"add","inputs":[3,5]},)"
      R"({"op":"relu","inputs":[6],"parameters":[0]},{"op":"cat","inputs":[7,3]}]})";
  std::ostringstream header;
  header << R"({"__metadata__":{"voxact.version":"1","voxact.graph":)" << std::quoted(graph)
         << R"(},"w":{"dtype":"F32","shape":[3,1,1],"data_offsets":[0,12]},)"
            R"("s":{"dtype":"F32","shape":[1],"data_offsets":[12,16]},)"
            R"("b":{"dtype":"F32","shape":[1],"data_offsets":[16,20]}})";
  const std::uint64_t length = header.str().size();
  const std::array<float, 5> values{1, 1, 1, 2, -25};
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header.str() +
         std::string(reinterpret_cast<const char*>(values.data()), sizeof values);
}

Model load_model() {
  const auto path = std::filesystem::path(::testing::TempDir()) / text("voxact_model_", getpid());
  std::ofstream(path, std::ios::binary) << model_bytes();
  Model model = Model::load(path);
  std::filesystem::remove(path);
  return model;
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

TEST(Model, FusesAConvolutionWithAllAfterItAndCopiesNothing) {
  const Program program = load_program(model_bytes(), {});
  EXPECT_EQ(program.graph.info.operations, 6);
  EXPECT_EQ(program.graph.info.passes, 2);
  EXPECT_EQ(program.slots.size(), 2);
  Session session(load_model());
  EXPECT_THAT(run_line(session), ElementsAre(0, 7, 275));
}

TEST(Model, GrowsToFitAndThenKeepsItsMemory) {
  const auto allocator = std::make_shared<WatchfulAllocator>();
  {
    Session session(load_model(), {{.allocator = allocator}});
    run_line(session);
    const int held = allocator->live;
    for (const int copies : {500, 2, 501})
      EXPECT_THAT(run_line(session, copies), ElementsAre(0, 7, 275));
    EXPECT_EQ(allocator->live, held);
  }
  EXPECT_EQ(allocator->live, 0);
}

TEST(Model, WorksAfterEachAllocationHasFailed) {
  const auto allocator = std::make_shared<WatchfulAllocator>();
  const Model model = load_model();
  int failures = 0;
  for (bool failed = true; failed; failures += static_cast<int>(failed)) {
    Session session(model, {{.allocator = allocator}});
    allocator->refuse_in = failures;
    try {
      run_line(session);
      failed = false;
    } catch (const OutOfMemory& error) {
      EXPECT_THAT(error.what(), ::testing::ContainsRegex("^[a-z_]+ wanted [0-9]+ bytes"));
      EXPECT_EQ(allocator->live, 0);
      EXPECT_THAT(run_line(session), ElementsAre(0, 7, 275));
    }
  }
  EXPECT_GT(failures, 10);
}

TEST(Model, RefusesMorePointsThanTheCallerAllowed) {
  Session session(load_model(), {.max_points = 5});
  EXPECT_THAT([&] { run_line(session, 2); }, fails_with("got 6 points", "at most 5"));
  EXPECT_THAT(run_line(session), ElementsAre(0, 7, 275));
  EXPECT_THAT([] { Session(load_model(), {{Device::cuda()}}); }, fails_with("only on the CPU"));
}

TEST(Model, ServesASessionOnEachThread) {
  const Model model = load_model();
  std::array<std::jthread, 4> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      Session session(model);
      // The last is large enough for each step to have several workers too.
      for (const int copies : {1, 40, 2, 300, 7, 6000})
        EXPECT_THAT(run_line(session, copies), ElementsAre(0, 7, 275));
    });
  }
}

TEST(Model, LabelsEachPointInItsPlace) {
  Session session(load_model());
  const double nan = std::nan("");
  const PointCloud cloud{
      "", {"x", "y", "z"}, {0.5, 0, 1, nan, 0, 5, 6.1, 0, 100, 2, 0, 10, 7.9, 0, 100}};
  EXPECT_THAT(session.label(cloud), ElementsAre(1, -1, 0, 1, 0));
}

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
