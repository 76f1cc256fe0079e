#include "maps/window.h"

#include <algorithm>
#include <set>

namespace voxact {
namespace detail {
namespace {

using Offsets = std::vector<std::vector<int>>;

[[noreturn]] void refuse_size(const std::vector<int>& size, const Checks& checks) {
  checks.fail("a kernel of size ", tuple_text(size), " has more than ", kMaxVolume,
              " offsets, which is the limit");
}

Offsets cross_offsets(const std::vector<int>& size, const Checks& checks) {
  Offsets offsets{std::vector<int>(size.size())};
  for (std::size_t axis = 0; axis < size.size(); ++axis) {
    const int length = size[axis];
    if (length % 2 == 0) checks.fail("a cross kernel needs odd sizes, not ", tuple_text(size));
    if (std::ssize(offsets) + length - 1 > kMaxVolume) refuse_size(size, checks);
    for (int index = 1; index < length; ++index) {
      offsets.emplace_back(size.size())[axis] = index <= length / 2 ? index : index - length;
    }
  }
  return offsets;
}

Offsets custom_offsets(const Offsets& offsets, int dimension, const Checks& checks) {
  if (offsets.empty()) checks.fail("a custom kernel needs at least one offset");
  if (std::ssize(offsets) > kMaxVolume) {
    checks.fail("a kernel of ", offsets.size(), " has more than ", kMaxVolume,
                " offsets, which is the limit");
  }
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

int in_int32(std::int64_t value, const char* what, const Checks& checks) {
  if (!fits_int32(value)) checks.fail(what, " ", value, " is outside int32");
  return static_cast<int>(value);
}

/// A shape's numbers, checked, with one for each axis.
struct Axes {
  Axes(const KernelShape& shape, int dimension, const Checks& checks) {
    checks.dimension(dimension);
    if (shape.region != Region::kCustom && !shape.offsets.empty()) {
      checks.fail("offsets are given, but the region is not custom");
    }
    size = checks.per_axis("the kernel size", shape.size, dimension);
    stride = checks.per_axis("the stride", shape.stride, dimension);
    dilation = checks.per_axis("the dilation", shape.dilation, dimension);
    padding = shape.padding.values;
    if (padding.size() == 1) padding.assign(dimension, shape.padding.values[0]);
    if (std::ssize(padding) != dimension || std::ranges::min(padding) < 0) {
      checks.fail("the padding must be one value from 0, or one for each of the ", dimension,
                  " spatial axes, but is ", tuple_text(shape.padding.values));
    }
    if (!shape.bounds.empty()) bounds = checks.per_axis<int>("the bounds", shape.bounds, dimension);
    if (shape.samples < 0) checks.fail("the samples must be 0 or more, but are ", shape.samples);
    if (shape.region == Region::kCross) offsets = cross_offsets(size, checks);
    if (shape.region == Region::kCustom) offsets = custom_offsets(shape.offsets, dimension, checks);
  }

  std::vector<int> size;
  std::vector<int> stride;
  std::vector<int> dilation;
  std::vector<int> padding;
  std::vector<int> bounds;
  Offsets offsets;  ///< Of a cross or a custom kernel.
};

/// The offsets themselves: with no dilation, padding or stride.
Lattice plain_lattice(Region region, const std::vector<int>& size) {
  Lattice lattice{{}, {}, {}, region == Region::kWindow};
  for (int lane = 0; lane < kLanes; ++lane) {
    const int length = lane >= 1 && lane <= std::ssize(size) ? size[lane - 1] : 1;
    lattice.first[lane] = region == Region::kCube && length % 2 == 1 ? -(length / 2) : 0;
    lattice.pitch[lane] = 1;
    lattice.size[lane] = length;
  }
  return lattice;
}

/// One number where all axes agree.
std::string brief(const std::vector<int>& values) {
  const bool uniform = std::ranges::count(values, values[0]) == std::ssize(values);
  return uniform ? std::to_string(values[0]) : tuple_text(values);
}

}  // namespace

void append(CacheKey& key, const Bounds& bounds) {
  for (const Word64 last : bounds.last) key.push_back(static_cast<std::int64_t>(last));
}

void append(CacheKey& key, const Lattice& lattice) {
  for (int lane = 1; lane < kLanes; ++lane) {
    key.insert(key.end(), {lattice.first[lane], lattice.pitch[lane], lattice.size[lane]});
  }
  key.push_back(lattice.last_axis_fastest ? 1 : 0);
}

void append(CacheKey& key, const PairRule& rule) {
  append(key, rule.inputs);
  append(key, rule.outputs);
  key.insert(key.end(), {rule.reads_itself ? rule.own_shift : -1, rule.first_outputs_only ? 1 : 0});
}

Window::Window(const KernelShape& shape, const std::vector<int>& input_stride,
               const Checks& checks) {
  const int axes = static_cast<int>(input_stride.size());
  const Axes given(shape, axes, checks);
  if (given.offsets.empty()) lattice = plain_lattice(shape.region, given.size);
  covers_cells = lattice.has_value();
  deltas.resize(given.offsets.size() * axes);
  if (shape.samples > 0) bounds.last[0] = shape.samples - 1;
  for (int axis = 0; axis < axes; ++axis) {
    const std::int64_t from = input_stride[axis];
    const int stride = given.stride[axis];
    if (shape.transposed && from % stride != 0) {
      checks.fail("a transposed stride of ", tuple_text(given.stride),
                  " does not divide the input's stride ", tuple_text(input_stride));
    }
    const std::int64_t to = shape.transposed ? from / stride : from * stride;
    output_stride.push_back(in_int32(to, "the output's stride", checks));
    changes_grid |= to != from;
    const int lane = axis + 1;
    if (!given.bounds.empty()) bounds.last[lane] = given.bounds[axis] * to - 1;

    const char* const reach = "the kernel's reach";
    const auto delta_of = [&](std::int64_t offset) {
      const int cells =
          in_int32(offset * given.dilation[axis] - given.padding[axis], reach, checks);
      return in_int32(cells * (shape.transposed ? -to : from), reach, checks);
    };
    for (std::size_t offset = 0; offset < given.offsets.size(); ++offset) {
      deltas[offset * axes + axis] = delta_of(given.offsets[offset][axis]);
    }
    if (!lattice) continue;
    const int size = given.size[axis];
    const std::int64_t last = delta_of(std::int64_t{lattice->first[lane]} + size - 1);
    const int first = lattice->first[lane] = delta_of(lattice->first[lane]);
    if (size > 1) lattice->pitch[lane] = in_int32((last - first) / (size - 1), reach, checks);
    covers_cells &= first == 0 && size == stride && (size == 1 || given.dilation[axis] == 1);
  }
}

std::vector<int> list_deltas(const Lattice& lattice, int dimension, const Checks& checks) {
  const std::int64_t volume = capped_product(lattice.size);
  if (volume > kMaxVolume) {
    std::vector<int> size(dimension);
    for (int axis = 0; axis < dimension; ++axis) size[axis] = lattice.size[axis + 1];
    refuse_size(size, checks);
  }
  const Site place = lattice.place_values(lattice.size);
  std::vector<int> deltas;
  deltas.reserve(volume * dimension);
  for (int offset = 0; offset < volume; ++offset) {
    for (int lane = 1; lane <= dimension; ++lane) {
      deltas.push_back(
          static_cast<int>(lattice.delta(lane, offset / place[lane] % lattice.size[lane])));
    }
  }
  return deltas;
}

std::string map_name(const KernelShape& shape, const std::vector<int>& input_stride,
                     const PairRule& rule) {
  std::string name = shape.transposed ? "transposed " : "";
  if (shape.region == Region::kCustom) {
    name += std::to_string(shape.offsets.size()) + "-offset";
  } else {
    name += "size-" + brief(shape.size.values);
    if (shape.region != Region::kCube)
      name += shape.region == Region::kCross ? " cross" : " window";
  }
  const auto mention = [&](const char* what, const PerAxis<int>& values, const char* usual) {
    if (const std::string value = brief(values.values); value != usual) name += what + value;
  };
  mention(", stride-", shape.stride, "1");
  mention(", dilation-", shape.dilation, "1");
  mention(", padding-", shape.padding, "0");
  name += " map from grid " + brief(input_stride);
  if (rule.outputs.is_open()) return name;
  if (shape.samples > 0) name += " in " + std::to_string(shape.samples) + " samples";
  return shape.bounds.empty() ? name : name + " within " + brief(shape.bounds) + " cells";
}

}  // namespace detail

void check_kernel_shape(const KernelShape& shape, int dimension) {
  const detail::Axes checked(shape, dimension, detail::Checks("kernel shape", {}));
}

std::vector<std::vector<int>> kernel_offsets(const KernelShape& shape, int dimension) {
  const detail::Checks checks("kernel shape", {});
  detail::Axes given(shape, dimension, checks);
  if (!given.offsets.empty()) return given.offsets;
  const std::vector<int> flat =
      list_deltas(detail::plain_lattice(shape.region, given.size), dimension, checks);
  for (auto at = flat.begin(); at != flat.end(); at += dimension) {
    given.offsets.emplace_back(at, at + dimension);
  }
  return given.offsets;
}

}  // namespace voxact
