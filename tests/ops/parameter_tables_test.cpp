// The launches that serve all of a model's weights, or all of its running moments, at once.
#include "ops/training.h"
#include "support/captured.h"

namespace voxact::test {
namespace {

using namespace detail;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

using ParameterTables = CapturedRig;

TEST_P(ParameterTables, CastTheLiveWeightsAndKeepTheirOrder) {
  std::vector<Tensor> sources;
  std::vector<Tensor> copies;
  std::vector<Cast> casts;
  for (const DType from : kDTypes) {
    for (const DType to : kDTypes) {
      for (const std::int64_t length : {7, 0}) {
        Tensor& source = sources.emplace_back(tensor(from, {3, 5, length}));
        if (sources.size() % 4 == 1) source.view.strides = {5, 1, 15};
        Tensor& copy = copies.emplace_back(tensor(to, {3, 5, length}));
        copy.view.strides = packed_like(source, to).strides;
        casts.push_back({source, copy});
      }
    }
  }
  const Captured step = start_capture();
  cast_tensors(casts, *step.backend);
  for (const Tensor& source : sources) {
    if (source.memory.size() == 0) continue;
    backend_->copy(source.view.data, random(source.view.dtype, {105}).view.data,
                   source.memory.size());
  }
  replay(step);
  for (std::size_t at = 0; at < casts.size(); at += 2)
    EXPECT_EQ(values_of(copies[at]),
              values_of(tensor(copies[at].view.dtype, {105}, values_of(sources[at]))));
}

TEST_P(ParameterTables, CastWeightsWithGapsAndBroadcasts) {
  const Tensor source = tensor(DType::kFloat32, {6}, {1, 2, 3, 4, 5, 6});
  TensorView view = make_view(source.view.data, DType::kFloat32, {2, 2, 2}, context_.device);
  view.strides = {1, 0, 3};
  Tensor copy = tensor(DType::kFloat16, {2, 2, 2});
  copy.view.strides = packed_like(view, DType::kFloat16).strides;
  const Captured step = start_capture();
  cast_tensors(std::array{Cast{view, copy}}, *step.backend);
  replay(step);
  EXPECT_THAT(values_of(copy), ElementsAre(1, 2, 4, 5, 1, 2, 4, 5));
}

TEST_P(ParameterTables, MoveRunningMomentsOnceForEachCallOfANorm) {
  const Tensor mean = tensor(DType::kFloat32, {2}, {2, 4});
  const Tensor variance = tensor(DType::kFloat32, {2}, {3, 6});
  const Tensor counts = tensor(DType::kInt32, {3}, {4, 1, 0});
  struct Norm {
    Tensor mean, variance, batches;
  };
  std::vector<Norm> norms;
  std::vector<MomentsUpdate> updates;
  const auto add = [&](int count, std::optional<double> momentum, int calls) {
    const Norm& norm = norms.emplace_back(Norm{tensor(DType::kFloat64, {2}, {0, 0}),
                                               tensor(DType::kFloat32, {2}, {1, 1}),
                                               tensor(DType::kInt64, {}, {1})});
    updates.insert(updates.end(), calls,
                   {mean,
                    variance,
                    static_cast<const Row*>(counts.view.data) + count,
                    {norm.mean, norm.variance},
                    momentum,
                    norm.batches});
  };
  add(0, 0.25, 1);
  add(0, 0.5, 2);
  add(0, std::nullopt, 2);
  add(1, std::nullopt, 1);
  add(2, 0.5, 1);
  MomentsUpdates(updates, *backend_).commit(*backend_);
  // The unbiased variances of four rows are 4 and 8.
  const std::vector<std::vector<double>> expected{{0.5, 1, 1.75, 2.75, 2},
                                                  {1.5, 3, 3.25, 6.25, 3},
                                                  {4.0 / 3, 8.0 / 3, 3, 17.0 / 3, 3},
                                                  {0, 0, 1, 1, 2},
                                                  {0, 0, 1, 1, 1}};
  for (std::size_t at = 0; at < norms.size(); ++at) {
    std::vector<double> found;
    for (const Tensor& part : {norms[at].mean, norms[at].variance, norms[at].batches}) {
      for (const double value : values_of(part)) found.push_back(value);
    }
    EXPECT_THAT(found, Pointwise(DoubleNear(1e-6), expected[at])) << at;
  }
}

VOXACT_ON_EACH_DEVICE(ParameterTables);

}  // namespace
}  // namespace voxact::test
