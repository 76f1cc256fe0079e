// Coordinates as features, and features as coordinates.
#include "ops/row_steps.h"
#include "runtime/ops/row_operations.h"

namespace voxact::detail {
namespace {

class Coordinates final : public Operation {
 public:
  explicit Coordinates(NodeReader& reader) {
    reader.expect("r");
    reader.make_features(reader.node().inputs[0], width_of(reader.input(0), reader.graph()));
  }

  void queue(const Node& node, const Pass& pass, Run& run) const override {
    const TensorView out = run.view(pass.result);
    const PaddedRows rows = run.maps().rows(node.inputs[0], run.backend());
    run.backend().run(CopyCounted{rows, as_matrix(out), node.channels},
                      out.shape[0] * node.channels);
  }
};

/// The same rows as its input's, which gives their batch index and their place.
class PointsAt final : public Operation {
 public:
  explicit PointsAt(NodeReader& reader) {
    reader.expect("x");
    const int width = 1 + reader.graph().info.dimension;
    if (reader.input(0).channels != width)
      reader.entry().fail("needs ", width, " channels, not ", reader.input(0).channels);
    reader.make_rows({});
    reader.node().rows = reader.input(0).rows;
    reader.node().rescaled = true;
  }

  PaddedRows list(const Node& node, Run& run, Row /*most_rows*/, Backend& backend) const override {
    const ConstTensorView features = run.view(node.inputs[0]);
    const auto bound = static_cast<Row>(features.shape[0]);
    const auto width = static_cast<int>(features.shape[1]);
    const Row* const count = run.count(node.inputs[0]);
    // A copy, since later passes reuse the memory of features.
    const OwnedMatrix& copy =
        run.kept<OwnedMatrix>(static_cast<int>(&node - run.graph().nodes.data()))
            .emplace(backend.allocate_matrix(DType::kFloat64, bound, width));
    backend.run(CopyCounted{{as_matrix(features), count, bound}, copy.matrix, width},
                std::int64_t{bound} * width);
    return {copy.matrix.read_only(), count, bound};
  }
};

}  // namespace

std::shared_ptr<const Operation> read_coordinates(NodeReader& reader) {
  return read_as<Coordinates>(reader);
}
std::shared_ptr<const Operation> read_points_at(NodeReader& reader) {
  return read_as<PointsAt>(reader);
}

}  // namespace voxact::detail
