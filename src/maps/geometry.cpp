#include "maps/geometry.h"

#include <algorithm>
#include <set>
#include <tuple>

namespace voxact {
namespace detail {
namespace {

using Offsets = std::vector<std::vector<int>>;

void check_volume(std::int64_t volume, const Checks& checks) {
  if (volume > kMaxVolume) checks.fail("the kernel has more than ", kMaxVolume, " offsets");
}

Offsets cube_offsets(const std::vector<int>& size, const Checks& checks) {
  std::int64_t volume = 1;
  for (const int length : size) check_volume(volume *= length, checks);
  Offsets offsets(volume);
  for (int index = 0; index < volume; ++index) {
    int rest = index;
    offsets[index].reserve(size.size());
    for (const int length : size) {
      offsets[index].push_back(rest % length - (length % 2 == 1 ? length / 2 : 0));
      rest /= length;
    }
  }
  return offsets;
}

Offsets cross_offsets(const std::vector<int>& size, const Checks& checks) {
  Offsets offsets{std::vector<int>(size.size())};
  for (std::size_t axis = 0; axis < size.size(); ++axis) {
    const int length = size[axis];
    if (length % 2 == 0) checks.fail("a cross kernel needs odd sizes, not ", tuple_text(size));
    check_volume(std::ssize(offsets) + length - 1, checks);
    for (int step = 1; step < length; ++step) {
      offsets.emplace_back(size.size())[axis] = step <= length / 2 ? step : step - length;
    }
  }
  return offsets;
}

Offsets custom_offsets(const Offsets& offsets, int dimension, const Checks& checks) {
  if (offsets.empty()) checks.fail("a custom kernel needs at least one offset");
  check_volume(std::ssize(offsets), checks);
  std::set<std::vector<int>> seen;
  for (const std::vector<int>& offset : offsets) {
    if (std::ssize(offset) != dimension) {
      checks.fail("offset ", tuple_text(offset), " has ", offset.size(),
                  " values but the coordinates have ", dimension, " spatial axes");
    }
    if (!seen.insert(offset).second) checks.fail("offset ", tuple_text(offset), " is listed twice");
  }
  return offsets;
}

Offsets offsets_of(const KernelShape& shape, int dimension, const Checks& checks) {
  checks.dimension(dimension);
  if (shape.region == Region::kCustom) return custom_offsets(shape.offsets, dimension, checks);
  if (!shape.offsets.empty()) checks.fail("offsets are given, but the region is not custom");
  const std::vector<int> size = checks.per_axis("the kernel size", shape.size, dimension);
  return shape.region == Region::kCube ? cube_offsets(size, checks) : cross_offsets(size, checks);
}

int scaled(std::int64_t value, int factor, const char* what, const Checks& checks) {
  if (!fits_int32(value * factor)) checks.fail(what, " ", value * factor, " is outside int32");
  return static_cast<int>(value * factor);
}

/// One number where all axes agree.
std::string brief(const std::vector<int>& values) {
  const bool uniform = std::ranges::count(values, values[0]) == std::ssize(values);
  return uniform ? std::to_string(values[0]) : tuple_text(values);
}

std::string name_of(const KernelShape& shape, const std::vector<int>& input_stride) {
  std::string name = shape.transposed ? "transposed " : "";
  if (shape.region == Region::kCustom) {
    name += text(shape.offsets.size(), "-offset");
  } else {
    name += "size-" + brief(shape.size.values) + (shape.region == Region::kCross ? " cross" : "");
  }
  if (const std::string stride = brief(shape.stride.values); stride != "1") {
    name += ", stride-" + stride;
  }
  if (const std::string dilation = brief(shape.dilation.values); dilation != "1") {
    name += ", dilation-" + dilation;
  }
  return name + " map from grid " + brief(input_stride);
}

}  // namespace

Geometry::Geometry(const KernelShape& shape, const std::vector<int>& input_stride,
                   const Checks& checks)
    : deltas(offsets_of(shape, static_cast<int>(input_stride.size()), checks)),
      covers_cells(shape.region == Region::kCube) {
  const int dimension = static_cast<int>(input_stride.size());
  const std::vector<int> stride = checks.per_axis("the stride", shape.stride, dimension);
  const std::vector<int> dilation = checks.per_axis("the dilation", shape.dilation, dimension);
  const std::vector<int> size = checks.per_axis("the kernel size", shape.size, dimension);
  for (int axis = 0; axis < dimension; ++axis) {
    const int from = input_stride[axis];
    if (shape.transposed && from % stride[axis] != 0) {
      checks.fail("a transposed stride of ", tuple_text(stride),
                  " does not divide the input's stride ", tuple_text(input_stride));
    }
    output_stride.push_back(shape.transposed
                                ? from / stride[axis]
                                : scaled(from, stride[axis], "the output's stride", checks));
    const int unit = shape.transposed ? -output_stride.back() : from;
    for (std::vector<int>& delta : deltas) {
      const char* const what = "the kernel's reach";
      delta[axis] = scaled(scaled(delta[axis], dilation[axis], what, checks), unit, what, checks);
    }
    covers_cells &= size[axis] == stride[axis] && dilation[axis] == 1 &&
                    (size[axis] == 1 || size[axis] % 2 == 0);
  }
  name = name_of(shape, input_stride);
}

bool Geometry::is_symmetric() const {
  const auto opposite = [](const std::vector<int>& a, const std::vector<int>& b) {
    return std::ranges::equal(a, b, [](std::int64_t x, std::int64_t y) { return x == -y; });
  };
  return std::equal(deltas.begin(), deltas.end(), deltas.rbegin(), opposite);
}

Geometry Geometry::reversed(const std::vector<int>& input_stride, const Checks& checks) const {
  Geometry back = *this;
  for (std::vector<int>& delta : back.deltas) {
    for (int& step : delta) step = scaled(step, -1, "the kernel's reach", checks);
  }
  back.output_stride = input_stride;
  back.name = "reversed " + name;
  return back;
}

std::vector<Quad> Geometry::packed_deltas() const {
  const int dimension = static_cast<int>(output_stride.size());
  std::vector<Quad> quads;
  quads.reserve(deltas.size() * quads_for(dimension));
  for (const std::vector<int>& delta : deltas) {
    Site site;
    for (int axis = 0; axis < dimension; ++axis) site[axis + 1] = delta[axis];
    quads.insert(quads.end(), site.quads.begin(), site.quads.begin() + quads_for(dimension));
  }
  return quads;
}

OrderCodes::OrderCodes(const Geometry& geometry) : of_offset(geometry.volume()) {
  // Each question about a row's neighbours is a bit of its key; earlier ones weigh more.
  const auto ask = [&](const auto& counts_for) {
    if (bits == kMaxBits) return;
    ++bits;
    for (int offset = 0; offset < geometry.volume(); ++offset) {
      of_offset[offset] = of_offset[offset] << 1 | (counts_for(offset) ? 1U : 0U);
    }
  };
  const auto ask_of_offset = [&](int own) { ask([&](int offset) { return offset == own; }); };
  constexpr int kFewOffsets = 18;
  if (geometry.volume() <= kFewOffsets) {
    for (int own = 0; own < geometry.volume(); ++own) ask_of_offset(own);
    return;
  }
  // A larger kernel asks "any neighbour on this side?" of its faces, then of its edges, and last
  // about single offsets: those along one axis, then those along two.
  const int sides = 2 * static_cast<int>(geometry.output_stride.size());
  const auto on_side = [&](int offset, int side) {
    const int delta = geometry.deltas[offset][side / 2];
    return side % 2 == 0 ? delta < 0 : delta > 0;
  };
  for (int side = sides - 1; side >= 0; --side) ask([&](int k) { return on_side(k, side); });
  for (int side = sides - 1; side >= 0; --side) {
    for (int other = side / 2 * 2 - 1; other >= 0; --other) {
      ask([&](int k) { return on_side(k, side) && on_side(k, other); });
    }
  }
  for (const int axes : {1, 2}) {
    for (int own = 0; own < geometry.volume(); ++own) {
      if (sides / 2 - std::ranges::count(geometry.deltas[own], 0) == axes) ask_of_offset(own);
    }
  }
}

}  // namespace detail

std::vector<std::vector<int>> kernel_offsets(const KernelShape& shape, int dimension) {
  const detail::Checks checks("kernel shape", {});
  auto offsets = detail::offsets_of(shape, dimension, checks);
  // They play no part here, but a layer that lists its offsets then fails as it is made.
  std::ignore = checks.per_axis("the stride", shape.stride, dimension);
  std::ignore = checks.per_axis("the dilation", shape.dilation, dimension);
  return offsets;
}

}  // namespace voxact
