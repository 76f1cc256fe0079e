#include "runtime/self_test/bench.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/checks.h"
#include "voxact/voxelize.h"

namespace voxact::detail {
namespace {

/// What one layer may be off by, as a share of its largest result.
double tolerance(Precision precision) {
  if (precision.tf32) return 4e-3;
  switch (precision.dtype) {
    case DType::kFloat16: return 2e-3;
    case DType::kBFloat16: return 1.6e-2;
    case DType::kFloat32: return 2e-5;
    default: return 1e-11;
  }
}

double rounded_to(DType dtype, double value) {
  alignas(double) std::array<std::byte, sizeof(double)> bytes = {};
  const Matrix element{bytes.data(), dtype};
  element.store(0, 0, value);
  return element.load<double>(0);
}

}  // namespace

Bench::Bench(Device device, Precision precision, bool is_reference)
    : backend_(make_backend({device}, "the self-test")),
      precision_(precision),
      is_reference_(is_reference) {}

double Bench::uniform(double low, double high) {
  return low + (high - low) * std::ldexp(static_cast<double>(random_()), -32);
}

OwnedTensor Bench::filled(DType dtype, Shape shape,
                          const std::function<double(std::int64_t)>& value) {
  const OwnedTensor tensor = new_tensor(dtype, shape, *backend_);
  std::vector<std::byte> bytes(tensor.memory.size());
  for (std::int64_t at = 0; at < std::ssize(bytes) / size_of(dtype); ++at)
    Matrix{bytes.data(), dtype, 1}.store(at, 0, value(at));
  if (!bytes.empty()) backend_->upload(tensor.view.data, bytes.data(), bytes.size());
  return tensor;
}

TensorView Bench::input(DType dtype, Shape shape,
                        const std::function<double(std::int64_t)>& value) {
  return inputs_.emplace_back(filled(dtype, shape, value)).view;
}

TensorView Bench::features(Shape shape, double low, double high) {
  return input(dtype(), shape,
               [&](std::int64_t) { return rounded_to(precision_.dtype, uniform(low, high)); });
}

TensorView Bench::indices(Shape shape, int end) {
  return input(DType::kInt32, shape, [&](std::int64_t) { return std::floor(uniform(0, end)); });
}

TensorView Bench::points(std::int64_t count, double side) {
  return input(DType::kFloat32, {count, 4}, [&](std::int64_t at) {
    return at % 4 == 0 ? std::floor(uniform(0, 2)) : uniform(-side / 2, side / 2);
  });
}

CoordinateMap Bench::cloud(std::int64_t count, double side) {
  return insert_coordinates(points(count, side), 1, context()).map();
}

TensorView Bench::result(const std::string& name, DType dtype, Shape shape,
                         const std::string& way) {
  // Each side has its own mark for what was never written, so that two such cannot agree.
  const double unwritten = !is_integer(dtype) ? std::numeric_limits<double>::quiet_NaN()
                           : is_reference_    ? -77777
                                              : -88888;
  results_.push_back({name, way, filled(dtype, shape, [&](std::int64_t) { return unwritten; })});
  return results_.back().tensor.view;
}

void Bench::keep(const std::string& name, const CoordinateMap& map) {
  map.copy_coordinates(result(name, DType::kInt32, {rows(map), 1 + map.dimension()}), context());
}

void Bench::keep(const std::string& name, const ConstTensorView& matrix) {
  copy_matrix(matrix, result(name, {matrix.shape[0], matrix.shape[1]}), context());
}

std::vector<double> Bench::fetch(const Result& result) const {
  const std::vector<std::byte> bytes = backend_->fetch_all(result.tensor.memory);
  const DType dtype = result.tensor.view.dtype;
  std::vector<double> values(bytes.size() / size_of(dtype));
  for (std::int64_t at = 0; at < std::ssize(values); ++at)
    values[at] = ConstMatrix{bytes.data(), dtype, 1}.load<double>(at);
  return values;
}

std::string Bench::difference_from(const Bench& reference) const {
  for (const Result& result : results_) {
    const std::string name = result.name + result.way;
    const auto twin = std::ranges::find(reference.results_, result.name, &Result::name);
    if (twin == reference.results_.end()) return name + " has no reference";
    if (result.tensor.view.shape != twin->tensor.view.shape) {
      return text(name, " has the shape ", shape_text(result.tensor.view), ", not ",
                  shape_text(twin->tensor.view));
    }
    const std::vector<double> found = fetch(result);
    const std::vector<double> right = reference.fetch(*twin);
    double largest = 0;
    for (const double value : right) largest = std::max(largest, std::abs(value));
    const double allowed =
        is_integer(result.tensor.view.dtype) ? 0 : roundings_ * tolerance(precision_) * largest;
    for (std::size_t at = 0; at < found.size(); ++at) {
      if (!(std::abs(found[at] - right[at]) <= allowed))
        return text("element ", at, " of ", name, " is ", found[at], ", not ", right[at]);
    }
  }
  return "";
}

std::string problem_with(const Trial& trial, Device device, Precision precision) try {
  Bench reference(Device::cpu(), precision, true);
  trial(reference);
  Bench tested(device, precision, false);
  trial(tested);
  return tested.difference_from(reference);
} catch (const Error& error) {
  return error.what();
}

}  // namespace voxact::detail
