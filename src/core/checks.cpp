#include "core/checks.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/element.h"

namespace voxact {

std::ostream& operator<<(std::ostream& stream, DType dtype) {
  constexpr std::array kNames{"float16", "bfloat16", "float32", "float64", "int32", "int64"};
  return stream << kNames.at(static_cast<std::size_t>(dtype));
}

std::ostream& operator<<(std::ostream& stream, Device device) {
  return device.type == DeviceType::kCpu ? stream << "cpu" : stream << "cuda:" << device.index;
}

namespace detail {
namespace {

bool is_empty(const ConstTensorView& view) {
  return std::count(view.shape.begin(), view.shape.begin() + view.rank, 0) > 0;
}

struct ByteRange {
  std::intptr_t begin;
  std::intptr_t end;
};

ByteRange range_of(const ConstTensorView& view) {
  const auto start = reinterpret_cast<std::intptr_t>(view.data);
  ByteRange range{start, start + size_of(view.dtype)};
  for (int axis = 0; axis < view.rank; ++axis) {
    const std::int64_t reach = (view.shape[axis] - 1) * view.strides[axis] * size_of(view.dtype);
    (reach < 0 ? range.begin : range.end) += reach;
  }
  return range;
}

/// Whether two matrices are different columns of one wider matrix.
bool side_by_side(const ConstTensorView& a, const ConstTensorView& b) {
  if (a.rank != 2 || b.rank != 2 || a.dtype != b.dtype) return false;
  if (a.strides[0] != b.strides[0] || a.strides[0] <= 0) return false;
  for (const ConstTensorView* view : {&a, &b}) {
    if (view->shape[1] > 1 && view->strides[1] != 1) return false;
  }
  const std::int64_t pitch = a.strides[0];
  const std::int64_t distance = (range_of(b).begin - range_of(a).begin) / size_of(a.dtype);
  const std::int64_t column = (distance % pitch + pitch) % pitch;
  return column >= a.shape[1] && column + b.shape[1] <= pitch;
}

/// Whether all elements have their own address: each axis strides over all of the finer ones.
bool has_distinct_elements(const ConstTensorView& view) {
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.shape[axis] == 1) continue;
    const std::int64_t stride = std::abs(view.strides[axis]);
    std::int64_t finer = 0;
    for (int other = 0; other < view.rank; ++other) {
      const std::int64_t own = std::abs(view.strides[other]);
      if (other != axis && own <= stride) finer += (view.shape[other] - 1) * own;
    }
    if (stride <= finer) return false;
  }
  return true;
}

std::string list_text(const std::int64_t* values, std::size_t count) {
  std::string result = tuple_text(std::vector(values, values + count));
  result.front() = '[';
  result.back() = ']';
  return result;
}

}  // namespace

std::string shape_text(const ConstTensorView& view) {
  return list_text(view.shape.data(), std::clamp(view.rank, 0, kMaxRank));
}

bool overlap(const ConstTensorView& a, const ConstTensorView& b) {
  if (is_empty(a) || is_empty(b)) return false;
  const ByteRange first = range_of(a);
  const ByteRange second = range_of(b);
  return first.begin < second.end && second.begin < first.end && !side_by_side(a, b);
}

void Checks::tensor(std::string_view name, const ConstTensorView& view, int rank,
                    std::string_view axes) const {
  const auto negative = [](std::int64_t size) { return size < 0; };
  if (view.rank != rank || std::any_of(view.shape.begin(), view.shape.begin() + rank, negative)) {
    fail(name, " must be ", axes, ", not ", shape_text(view));
  }
  on_device(name, view.device);
  if (view.data == nullptr && !is_empty(view)) fail(name, " ", shape_text(view), " has no memory");
  if (reinterpret_cast<std::uintptr_t>(view.data) % size_of(view.dtype) != 0) {
    fail(name, " is not aligned to its ", view.dtype, " elements");
  }
}

void Checks::on_device(std::string_view name, Device device) const {
  if (device != device_) {
    fail("got ", name, " on ", device, " but the call runs on ", device_,
         "; move them to one device");
  }
}

void Checks::floating(std::string_view name, const ConstTensorView& view) const {
  if (is_integer(view.dtype)) {
    fail(name, " must be float16, bfloat16, float32 or float64, not ", view.dtype);
  }
}

void Checks::integer(std::string_view name, const ConstTensorView& view) const {
  if (!is_integer(view.dtype)) fail(name, " must be int32 or int64, not ", view.dtype);
}

void Checks::shaped(std::string_view name, const ConstTensorView& view,
                    std::initializer_list<std::int64_t> shape, std::string_view axes) const {
  if (view.rank != std::ssize(shape) ||
      !std::equal(shape.begin(), shape.end(), view.shape.begin())) {
    fail(name, " must be ", axes, " = ", list_text(shape.begin(), shape.size()), ", not ",
         shape_text(view));
  }
  tensor(name, view, view.rank, axes);
}

void Checks::output(std::string_view name, const ConstTensorView& view,
                    std::initializer_list<std::int64_t> shape, std::string_view axes) const {
  shaped(name, view, shape, axes);
  if (!is_empty(view) && !has_distinct_elements(view)) {
    fail("elements of ", name, " share memory with each other; pass a dense tensor");
  }
}

void Checks::features(std::string_view name, const ConstTensorView& view, std::int64_t rows) const {
  tensor(name, view, 2, "[rows, channels]");
  floating(name, view);
  if (view.shape[0] != rows) {
    fail(name, " have ", view.shape[0], " rows but the map was built for ", rows);
  }
  if (view.shape[1] > kMaxChannels) {
    fail(name, " have ", view.shape[1], " channels, but the limit is ", kMaxChannels);
  }
}

void Checks::like(std::string_view name, const ConstTensorView& view,
                  const ConstTensorView& features) const {
  shaped(name, view, {features.shape[0], features.shape[1]}, "[output rows, out channels]");
  if (view.dtype != features.dtype) {
    fail(name, " is ", view.dtype, " but the features are ", features.dtype);
  }
}

void Checks::result(std::string_view name, const ConstTensorView& out, std::int64_t rows,
                    std::string_view input_name, const ConstTensorView& input) const {
  output(name, out, {rows, input.shape[1]}, "[output rows, channels]");
  if (out.dtype != input.dtype)
    fail(name, " is ", out.dtype, " but ", input_name, " are ", input.dtype);
  disjoint(out, input_name, input);
}

void Checks::disjoint(const ConstTensorView& out, std::string_view name,
                      const ConstTensorView& input) const {
  if (overlap(out, input)) fail("out shares memory with ", name, "; write to another tensor");
}

void Checks::dimension(std::int64_t dimension) const {
  if (dimension < 1 || dimension > kMaxDimension) {
    fail("got ", dimension, " spatial axes, but 1 to ", kMaxDimension, " are supported");
  }
}

}  // namespace detail
}  // namespace voxact
