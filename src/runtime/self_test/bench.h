// A trial is the same calls made twice: on the device under test, and on the CPU in float64.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "ops/copy.h"
#include "voxact/coordinate_map.h"

namespace voxact::detail {

struct Precision {
  DType dtype;
  bool tf32 = false;
};

class Bench;
using Trial = std::function<void(Bench&)>;

/// The first difference between the two runs of `trial`, or its error. Empty if there is neither.
std::string problem_with(const Trial& trial, Device device, Precision precision);

/// The inputs and results of one run. Both runs draw the same inputs, so a trial must ask for them
/// in the same order on each side.
class Bench {
 public:
  using Shape = std::initializer_list<std::int64_t>;

  [[nodiscard]] bool is_reference() const { return is_reference_; }
  [[nodiscard]] bool tf32() const { return precision_.tf32; }
  [[nodiscard]] DType dtype() const { return is_reference_ ? DType::kFloat64 : precision_.dtype; }
  [[nodiscard]] const Context& context() const { return backend_->context(); }

  /// Numbers that the dtype under test holds exactly.
  TensorView features(Shape shape, double low = -1, double high = 1);
  /// int32, from 0 up to but not including `end`.
  TensorView indices(Shape shape, int end);
  /// float32 [count, 4]: one of two samples, and a place in a cube about the origin.
  TensorView points(std::int64_t count, double side);
  /// The voxels of such points.
  CoordinateMap cloud(std::int64_t count, double side);
  [[nodiscard]] std::int64_t rows(const CoordinateMap& map) const {
    return map.fetch_rows(context());
  }

  /// Memory for a result, which must equal the reference's result of that name: integers exactly,
  /// and floats within rounding. `way` tells several results of one name apart.
  TensorView result(const std::string& name, DType dtype, Shape shape, const std::string& way = "");
  TensorView result(const std::string& name, Shape shape) { return result(name, dtype(), shape); }
  /// Makes a result of the coordinates of `map`.
  void keep(const std::string& name, const CoordinateMap& map);
  /// Makes a result of a copy of `matrix`, in the dtype under test.
  void keep(const std::string& name, const ConstTensorView& matrix);
  /// For results that have been rounded after each of several layers.
  void allow_roundings(int count) { roundings_ = count; }

 private:
  friend std::string problem_with(const Trial& trial, Device device, Precision precision);

  struct Result {
    std::string name;
    std::string way;
    OwnedTensor tensor;
  };

  Bench(Device device, Precision precision, bool is_reference);
  OwnedTensor filled(DType dtype, Shape shape, const std::function<double(std::int64_t)>& value);
  TensorView input(DType dtype, Shape shape, const std::function<double(std::int64_t)>& value);
  double uniform(double low, double high);
  [[nodiscard]] std::vector<double> fetch(const Result& result) const;
  [[nodiscard]] std::string difference_from(const Bench& reference) const;

  std::unique_ptr<Backend> backend_;
  Precision precision_;
  bool is_reference_;
  int roundings_ = 1;
  std::mt19937 random_;
  std::vector<OwnedTensor> inputs_;
  std::vector<Result> results_;
};

}  // namespace voxact::detail
