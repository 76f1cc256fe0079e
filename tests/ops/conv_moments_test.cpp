// The moments that a convolution measures as it writes.
#include <cmath>

#include "ops/convolution.h"
#include "ops/training.h"
#include "support/captured.h"

namespace voxact::test {
namespace {

using namespace detail;
using Vector = std::vector<double>;

class ConvMoments : public CapturedRig {
 protected:
  /// Checks them against the rows that were written, and returns both.
  Vector expect_moments(const Vector& rows, const Tensor& mean, const Tensor& variance,
                        double precision = 2e-6) {
    Vector found = values_of(mean);
    const Vector variances = values_of(variance);
    const std::size_t width = found.size();
    const auto count = static_cast<double>(std::max<std::size_t>(1, rows.size() / width));
    for (std::size_t column = 0; column < width; ++column) {
      double sum = 0;
      double squares = 0;
      for (std::size_t at = column; at < rows.size(); at += width) sum += rows[at];
      for (std::size_t at = column; at < rows.size(); at += width)
        squares += std::pow(rows[at] - sum / count, 2);
      EXPECT_NEAR(found[column], sum / count,
                  2e-6 * (std::abs(sum / count) + std::sqrt(squares / count)))
          << column;
      EXPECT_NEAR(variances[column], squares / count, 10 * precision * squares / count) << column;
    }
    found.insert(found.end(), variances.begin(), variances.end());
    return found;
  }
};

TEST_P(ConvMoments, AreThoseOfTheResultAndTheSameForEveryTile) {
  for (const DType dtype : kDTypes) {
    for (const auto& [in, out] : {std::pair{16, 19}, {8, 264}}) {
      const ConvCase made =
          make_case({.dtype = dtype, .in = in, .out = out, .cloud = {.points = 330}});
      for (const Path path : paths(dtype)) {
        std::vector<std::optional<Tile>> tiles{std::nullopt};
        if (path == Path::kWgmma || path == Path::kMmaSync) {
          for (const Tile& tile : tiles_of(path, dtype)) tiles.emplace_back(tile);
        }
        Vector first;
        for (const std::optional<Tile>& tile : tiles) {
          SCOPED_TRACE(
              text(path_name(path), ' ', dtype, ' ', out, ' ', ::testing::PrintToString(tile)));
          const Tensor mean = tensor(DType::kFloat32, {out});
          const Tensor variance = tensor(DType::kFloat32, {out});
          convolve_with_tile(made.map, made.on(path), tile, context_, Moments{mean, variance});
          const Vector found = expect_moments(values_of(made.out), mean, variance);
          if (first.empty()) first = found;
          EXPECT_TRUE(found == first);
          expect_close(made.out, made.expected);
        }
      }
    }
  }
}

TEST_P(ConvMoments, KeepTheirPrecisionUnderALargeMean) {
  const ConvCase made = make_case({.cloud = {.points = 3000, .extent = 30}});
  const Tensor bias = tensor(DType::kFloat32, {8}, Vector(8, 3000));
  const Tensor mean = tensor(DType::kFloat32, {8});
  const Tensor variance = tensor(DType::kFloat32, {8});
  Convolution conv = made.on(std::nullopt);
  conv.epilogue.bias = bias;
  convolve_and_measure(made.map, conv, {mean, variance}, context_);
  // Plain sums of squares would be wrong in the first digit.
  expect_moments(values_of(made.out), mean, variance, 1e-5);
}

TEST_P(ConvMoments, FollowTheCountOfACaptureAndNotItsCapacity) {
  // On a GPU, so many that each persistent block takes several tiles, and each combining thread
  // several groups.
  const Points all =
      distinct(random_points({.points = on_gpu() ? 70'000 : 500, .extent = on_gpu() ? 90 : 12}));
  for (const auto& [size, groups, channels] :
       {std::tuple{3, 1, 8}, {1, 1, 136}, {3, 2, 20}, {3, 8, 8}}) {
    SCOPED_TRACE(text("size ", size, ", ", groups, " groups"));
    const Tensor weights =
        random(DType::kFloat16, {std::int64_t{size} * size * size, channels / groups, channels});
    std::vector<Vector> first;
    for (const std::int64_t capacity : {std::ssize(all), std::ssize(all) + 700}) {
      const PaddedPoints points = padded_points(capacity);
      const Tensor features = slice(DType::kFloat16, capacity, channels);
      const Tensor out = slice(DType::kFloat16, capacity, channels);
      const Tensor mean = tensor(DType::kFloat32, {channels});
      const Tensor variance = tensor(DType::kFloat32, {channels});
      const Captured step = start_capture();
      const CoordinateMap sites = padded_sites(points, step);
      convolve_and_measure(kernel_map(sites, sites, {.size = size}, step.context),
                           {.features = features, .weights = weights, .out = out, .groups = groups},
                           {mean, variance}, step.context);
      std::vector<Vector> found;
      for (const std::int64_t rows :
           std::initializer_list<std::int64_t>{std::ssize(all), 0, 1, 65}) {
        set_points(points, {all.begin(), all.begin() + rows});
        fill_randomly(features, rows, 1);
        fill(out);
        EXPECT_FALSE(replay(step));
        found.push_back(expect_moments(live_values(out, rows), mean, variance));
      }
      if (first.empty()) first = found;
      EXPECT_TRUE(found == first);
    }
  }
}

VOXACT_ON_EACH_DEVICE(ConvMoments);

}  // namespace
}  // namespace voxact::test
