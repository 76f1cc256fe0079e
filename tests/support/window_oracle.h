// Padded and bounded layers, and repeated rows, from their definitions. Shares no code with the
// engine. Each shape has one value for all axes, but for its bounds.
#pragma once

#include <algorithm>
#include <map>

#include "support/oracle.h"
#include "voxact/kernel_shape.h"

namespace voxact::test {

/// Input less output, for each offset. `unit` is the spacing of the finer grid.
inline Points deltas_of(const KernelShape& shape, int dimension, int unit) {
  const int size = shape.size.values[0];
  const bool window = shape.region == Region::kWindow;
  Points deltas{{}};
  for (int axis = 0; axis < dimension; ++axis) {
    Points longer;
    for (const Point& start : deltas) {
      for (int index = 0; index < size; ++index) {
        const std::int64_t offset = window || size % 2 == 0 ? index : index - size / 2;
        Point& delta = longer.emplace_back(start);
        delta.insert(window ? delta.end() : delta.begin(),
                     (offset * shape.dilation.values[0] - shape.padding.values[0]) *
                         (shape.transposed ? -unit : unit));
      }
    }
    deltas = longer;
  }
  return deltas;
}

inline bool in_bounds(const Point& point, const KernelShape& shape, int grid) {
  bool inside = shape.samples == 0 || (point[0] >= 0 && point[0] < shape.samples);
  for (std::size_t axis = 0; axis + 1 < point.size() && !shape.bounds.empty(); ++axis) {
    const std::int64_t cells = shape.bounds[axis % shape.bounds.size()];
    inside &= point[axis + 1] >= 0 && point[axis + 1] < cells * grid;
  }
  return inside;
}

inline Point moved(Point point, const Point& delta, int sign) {
  for (std::size_t axis = 0; axis < delta.size(); ++axis) point[axis + 1] += sign * delta[axis];
  return point;
}

/// What a generative layer writes on a grid of spacing `grid`.
inline Points generated(const Points& inputs, const KernelShape& shape, int unit, int grid) {
  Points outputs;
  for (const Point& input : inputs) {
    for (const Point& delta : deltas_of(shape, static_cast<int>(input.size()) - 1, unit)) {
      const Point output = moved(input, delta, -1);
      const auto on_grid = [&](std::int64_t value) { return value % grid == 0; };
      if (std::all_of(output.begin() + 1, output.end(), on_grid) && in_bounds(output, shape, grid))
        outputs.push_back(output);
    }
  }
  return distinct(outputs);
}

struct WindowSides {
  Points inputs;
  Points outputs;
  int unit = 1;
  int grid = 1;
  bool onto_itself = false;
};

inline Table window_table(const WindowSides& sides, const KernelShape& shape) {
  std::map<Point, std::int64_t> first;
  for (std::size_t row = 0; row < sides.inputs.size(); ++row) first.emplace(sides.inputs[row], row);
  Table table;
  const int dimension = static_cast<int>(sides.inputs.at(0).size()) - 1;
  for (const Point& delta : deltas_of(shape, dimension, sides.unit)) {
    std::vector<std::int64_t>& rows = table.emplace_back();
    for (const Point& output : sides.outputs) {
      const Point input = moved(output, delta, 1);
      const bool reads = first.contains(input) && in_bounds(output, shape, sides.grid) &&
                         (!sides.onto_itself || in_bounds(input, shape, sides.grid));
      const auto own = static_cast<std::int64_t>(rows.size());
      rows.push_back(sides.onto_itself && input == output ? own : reads ? first.at(input) : -1);
    }
  }
  return table;
}

/// A window with the formula of torch's dense layers.
inline KernelShape dense_like(int size, int stride, int padding, int dilation = 1) {
  return {.size = size,
          .stride = stride,
          .dilation = dilation,
          .region = Region::kWindow,
          .padding = padding};
}

inline KernelShape within(KernelShape shape, std::vector<int> bounds, int samples = 0) {
  shape.bounds = std::move(bounds);
  shape.samples = samples;
  return shape;
}

inline KernelShape generating(KernelShape shape) {
  shape.generative = true;
  return shape;
}

inline KernelShape transposing(KernelShape shape) {
  shape.transposed = true;
  return shape;
}

}  // namespace voxact::test
