// Padding, bounds, large pools and repeated rows in a model, counted and captured.
#include "runtime/executor.h"
#include "support/listed_work.h"
#include "support/model_file.h"
#include "support/rig.h"
#include "support/window_oracle.h"

namespace voxact::test {
namespace {

using namespace detail;

std::string attribute(const KernelShape& shape) {
  const std::string bounds = shape.bounds.empty() ? "" : text(",'bounds':[", shape.bounds[0], "]");
  return text(std::boolalpha, "'kernel':{'region':'window','size':[", shape.size.values[0],
              "],'stride':[", shape.stride.values[0], "],'dilation':[1],'offsets':[],'padding':[",
              shape.padding.values[0], "],'samples':", shape.samples, bounds,
              ",'transposed':", shape.transposed, ",'generative':", shape.generative, "}");
}

std::vector<double> summed(const std::vector<double>& features, const WindowSides& sides,
                           const KernelShape& shape) {
  std::vector<double> sums(sides.outputs.size());
  for (const auto& rows : window_table(sides, shape)) {
    for (std::size_t row = 0; row < rows.size(); ++row)
      sums[row] += rows[row] >= 0 ? features[rows[row]] : 0;
  }
  return sums;
}

class ModelWindows : public Rig {
 protected:
  [[nodiscard]] std::string model() const {
    ModelFile file;
    const auto sum = [&](int x, int from, int onto, const KernelShape& shape) {
      return file.add("pool", {x, from, onto}, attribute(shape) + ",'reduction':'sum'");
    };
    const int points = file.add("points");
    const int rows = file.add("all_rows", {file.add("voxelize", {points}, "'stride':[1,1]")});
    const int coarse = file.add("after", {rows}, attribute(down_));
    const int x = sum(file.add("input"), rows, rows, same_);
    const int wide = sum(sum(x, rows, coarse, down_), coarse, coarse, large_);
    return file.bytes("'dimension':2,'channels':1", {sum(wide, coarse, rows, up_)});
  }

  void expect_right(Executor& executor, const Points& points) {
    const Points coarse = generated(points, down_, 1, 2);
    const std::vector<double> ones(points.size(), 1);
    std::vector<double> expected = summed(ones, {points, points, 1, 1, true}, same_);
    expected = summed(expected, {points, coarse, 1, 2}, down_);
    expected = summed(expected, {coarse, coarse, 2, 2, true}, large_);
    expected = summed(expected, {coarse, points}, up_);
    const Tensor features = tensor(DType::kFloat32, {std::ssize(points), 1}, ones);
    const OwnedTensor found =
        copy_to(Device::cpu(), executor.run(tensor(points), features)[0].features, *backend_);
    EXPECT_EQ(values_in({found.memory, found.view}, *make_backend({})), expected);
  }

  KernelShape same_ = within(dense_like(3, 1, 1), {40}, 1);
  KernelShape down_ = generating(within(dense_like(3, 2, 1), {20}, 1));
  KernelShape large_ = dense_like(13, 1, 6);
  KernelShape up_ = transposing(dense_like(3, 2, 1));
};

TEST_P(ModelWindows, FollowTheirDefinitionsAsCloudsChange) {
  const auto program = std::make_shared<Program>(load_program(model(), {}));
  int captures = 0;
  Executor captured(program, {context_}, [&](Backend& backend) -> std::shared_ptr<Capture> {
    ++captures;
    return on_gpu() ? backend.start_capture() : std::make_shared<ListedWork>([](const Step&) {});
  });
  Executor plain(program, {context_});
  const Points spread = random_points({.points = 300, .dimension = 2, .extent = 80});
  const Points few = random_points({.points = 40, .dimension = 2, .extent = 6});
  // Fewer points than the first has, but more pairs.
  Points packed;
  for (int cell = 0; cell < 81; ++cell) packed.push_back({0, cell / 9 * 2, cell % 9 * 2});
  for (const Points& points : {spread, few, packed, spread}) {
    expect_right(captured, points);
    expect_right(plain, points);
  }
  EXPECT_EQ(captures, 2);
}

TEST_P(ModelWindows, AreCapturedAgainForTheFirstCloudThatRepeatsASite) {
  int captures = 0;
  Executor captured(std::make_shared<Program>(load_program(model(), {})), {context_},
                    [&](Backend& backend) -> std::shared_ptr<Capture> {
                      ++captures;
                      return on_gpu() ? backend.start_capture()
                                      : std::make_shared<ListedWork>([](const Step& /*step*/) {});
                    });
  Points distinct;
  for (int cell = 0; cell < 36; ++cell) distinct.push_back({0, cell / 6, cell % 6});
  Points repeating = distinct;
  repeating[7] = repeating[30];
  int expected = 0;
  for (const Points& points : {distinct, repeating}) {
    expect_right(captured, points);
    expect_right(captured, distinct);
    EXPECT_EQ(captures, ++expected);
  }
}

TEST(ModelWindowsFile, KeepsAllRowsOnlyOfVoxels) {
  ModelFile file;
  const int voxels = file.add("voxelize", {file.add("points")}, "'stride':[1]");
  file.add("all_rows", {file.add("after", {voxels}, ModelFile::kernel(2, 2))});
  const std::string bytes = file.bytes("'dimension':1,'channels':1", {file.add("input")});
  EXPECT_THAT([&] { load_program(bytes, {}); }, fails_with("the voxels of the points"));
}

VOXACT_ON_EACH_DEVICE(ModelWindows);

}  // namespace
}  // namespace voxact::test
