#pragma once

#include "support/conv_case.h"
#include "support/window_oracle.h"

namespace voxact::test {

/// Compares maps with the window oracle.
class WindowRig : public ConvRig {
 protected:
  WindowSides sides_of(const CoordinateMap& input, const CoordinateMap& output) {
    return {points_of(input), points_of(output), std::min(input.stride()[0], output.stride()[0]),
            output.stride()[0], input.identity() == output.identity()};
  }

  /// At the full level, with both gradients, which take the reversed map.
  void expect_right(const CoordinateMap& input, const CoordinateMap& output,
                    const KernelShape& shape) {
    context_.verification = Verification::kFull;
    const VerifiedMap map = kernel_map(input, output, shape, context_);
    SCOPED_TRACE(map.name());
    const WindowSides sides = sides_of(input, output);
    const Table table = window_table(sides, shape);
    ASSERT_EQ(table_of(map, output), table);
    std::int64_t pairs = 0;
    for (const auto& rows : table) pairs += std::ssize(rows) - std::ranges::count(rows, -1);
    EXPECT_EQ(map.fetch_pairs(context_), pairs);
    expect_gradients({}, {input,
                          output,
                          map,
                          random(DType::kFloat32, {std::ssize(sides.inputs), 8}),
                          random(DType::kFloat32, {map.volume(), 8, 8}),
                          tensor(DType::kFloat32, {std::ssize(sides.outputs), 8}),
                          {}});
  }
};

}  // namespace voxact::test
