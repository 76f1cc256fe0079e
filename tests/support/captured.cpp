#include "support/captured.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "maps/padded_maps.h"

namespace voxact::test {

using namespace detail;

namespace {

/// Where in its memory an element of a matrix lies.
std::int64_t place_of(const Tensor& matrix, std::int64_t element) {
  const TensorView& view = matrix.view;
  const auto first =
      (static_cast<std::byte*>(view.data) - matrix.memory.data()) / size_of(view.dtype);
  return first + element / view.shape[1] * view.strides[0] + element % view.shape[1];
}

}  // namespace

Captured CapturedRig::start_capture() {
  Captured captured{on_gpu()
                        ? backend_->start_capture()
                        : std::make_shared<ListedWork>([this](const Step& step) { spy_(step); }),
                    context_, nullptr};
  captured.context.capture = captured.capture.get();
  captured.backend = make_backend(captured.context);
  return captured;
}

bool CapturedRig::replay(const Captured& captured) {
  captured.capture->replay(*backend_);
  return std::ranges::any_of(captured.capture->alarms(),
                             [&](const Word64* alarm) { return backend_->fetch(alarm) != 0; });
}

PaddedPoints CapturedRig::padded_points(std::int64_t capacity) {
  return {tensor(DType::kFloat64, {capacity, 4}), tensor(DType::kInt32, {1, 1}, {0})};
}

void CapturedRig::set_points(const PaddedPoints& padded, const Points& points) {
  std::vector<double> values;
  for (const Point& point : points) values.insert(values.end(), point.begin(), point.end());
  fill(padded.coordinates, values);
  fill(padded.count, {static_cast<double>(points.size())});
}

CoordinateMap CapturedRig::padded_sites(const PaddedPoints& points, const Captured& captured,
                                        bool repeats) {
  const TensorView& view = points.coordinates.view;
  const PaddedRows rows{as_matrix(view).read_only(), points.live(),
                        static_cast<Row>(view.shape[0])};
  const Cloud::Sites sites =
      cell_sites(rows, {{1, 1, 1}, {1, 1, 1}, {}, false, false}, SiteSet::Origin::kPoints,
                 Checks("test", view.device), *captured.backend, kAnyRows);
  return Cloud::found(repeats ? sites->all_rows(points.live(), *captured.backend) : sites);
}

Tensor CapturedRig::slice(DType dtype, std::int64_t rows, std::int64_t columns) {
  Tensor wide = tensor(dtype, {rows, columns + 16});
  wide.view.data = as_matrix(wide.view).address(0, 8);
  wide.view.shape[1] = columns;
  return wide;
}

void CapturedRig::fill(const Tensor& matrix, const std::vector<double>& values) {
  const DType dtype = matrix.view.dtype;
  std::vector<double> all(matrix.memory.size() / size_of(dtype), std::nan(""));
  for (std::int64_t at = 0; at < std::ssize(values); ++at)
    all.at(place_of(matrix, at)) = values[at];
  backend_->copy(matrix.memory.data(), tensor(dtype, {std::ssize(all)}, all).memory.data(),
                 matrix.memory.size());
}

std::vector<double> CapturedRig::fill_randomly(const Tensor& matrix, std::int64_t rows,
                                               unsigned seed, double mean) {
  std::mt19937 generator(seed);
  std::vector<double> values(rows * matrix.view.shape[1]);
  for (double& value : values)
    value = std::uniform_real_distribution(mean - 1, mean + 1)(generator);
  fill(matrix, values);
  return live_values(matrix, rows);
}

std::vector<double> CapturedRig::live_values(const Tensor& matrix, std::int64_t rows) {
  std::vector<double> all = values_of(matrix);
  std::vector<double> live(rows * matrix.view.shape[1]);
  for (std::int64_t at = 0; at < std::ssize(live); ++at)
    live[at] = std::exchange(all.at(place_of(matrix, at)), std::nan(""));
  EXPECT_TRUE(std::ranges::all_of(all, [](double value) { return std::isnan(value); }))
      << "something was written outside the live rows";
  return live;
}

void CapturedRig::expect_near(DType dtype, const std::vector<double>& found,
                              const std::vector<double>& expected) {
  if (std::ranges::all_of(expected, [](double value) { return value == 0; })) {
    EXPECT_EQ(found, expected);
  } else {
    expect_close(tensor(dtype, {std::ssize(found)}, found), expected);
  }
}

}  // namespace voxact::test
