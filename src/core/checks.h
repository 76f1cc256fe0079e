// Argument checks and the text of errors.
#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "voxact/error.h"
#include "voxact/kernel_shape.h"
#include "voxact/tensor.h"

namespace voxact {

// Declared beside their types so that argument-dependent lookup finds them.
std::ostream& operator<<(std::ostream& stream, DType dtype);
std::ostream& operator<<(std::ostream& stream, Device device);

}  // namespace voxact

namespace voxact::detail {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  stream.precision(15);
  (stream << ... << parts);
  return stream.str();
}

/// "(1, 2, 3)".
template <class T>
std::string tuple_text(const std::vector<T>& values) {
  std::string result = "(";
  for (const T& value : values) result += text(result.size() > 1 ? ", " : "", value);
  return result + ")";
}

/// "[9184, 32]".
std::string shape_text(const ConstTensorView& view);

/// Whether the two may share an element.
bool overlap(const ConstTensorView& a, const ConstTensorView& b);

inline constexpr std::int64_t kMaxChannels = 1 << 20;

/// Checks the arguments of one operation. Its errors start with the operation's name.
class Checks {
 public:
  Checks(std::string_view operation, Device device) : operation_(operation), device_(device) {}

  [[nodiscard]] std::string_view operation() const { return operation_; }

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    throw InvalidArgument(text(operation_, ": ", parts...));
  }

  /// `view` has `rank` axes (which `axes` names), is on the call's device and has memory.
  void tensor(std::string_view name, const ConstTensorView& view, int rank,
              std::string_view axes) const;
  void on_device(std::string_view name, Device device) const;
  void floating(std::string_view name, const ConstTensorView& view) const;
  void integer(std::string_view name, const ConstTensorView& view) const;
  /// `view` is a tensor of exactly `shape`.
  void shaped(std::string_view name, const ConstTensorView& view,
              std::initializer_list<std::int64_t> shape, std::string_view axes) const;
  /// As `shaped`, and no two of its elements share an address.
  void output(std::string_view name, const ConstTensorView& view,
              std::initializer_list<std::int64_t> shape, std::string_view axes) const;
  /// `view` is a floating matrix of the `rows` that a map was built for.
  void features(std::string_view name, const ConstTensorView& view, std::int64_t rows) const;
  /// `view` has the shape and dtype of the matrix `features`.
  void like(std::string_view name, const ConstTensorView& view,
            const ConstTensorView& features) const;
  /// `out` is an output of `rows`, with the channels and dtype of `input`, and apart from it.
  void result(std::string_view name, const ConstTensorView& out, std::int64_t rows,
              std::string_view input_name, const ConstTensorView& input) const;
  /// No element of the matrix `out` lies in `input`.
  void disjoint(const ConstTensorView& out, std::string_view name,
                const ConstTensorView& input) const;
  void dimension(std::int64_t dimension) const;

  /// `values` with one positive value for each axis.
  template <class T>
  [[nodiscard]] std::vector<T> per_axis(std::string_view name, const PerAxis<T>& values,
                                        int dimension) const {
    const std::vector<T>& given = values.values;
    if (given.size() != 1 && std::ssize(given) != dimension) {
      fail(name, " has ", given.size(), " values but the coordinates have ", dimension,
           " spatial axes; give one value, or one for each axis");
    }
    for (const T value : given) {
      if (!(value > 0)) fail(name, " must be positive, but is ", tuple_text(given));
    }
    return given.size() == 1 ? std::vector<T>(dimension, given[0]) : given;
  }

 private:
  std::string_view operation_;
  Device device_;
};

}  // namespace voxact::detail
