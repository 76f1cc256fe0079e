// The points, and the sites that follow from their coordinates alone.
#include <algorithm>
#include <array>
#include <cmath>

#include "core/capture.h"
#include "maps/count_steps.h"
#include "runtime/node_reader.h"
#include "runtime/operation.h"
#include "runtime/run.h"

namespace voxact::detail {
namespace {

class Points final : public Operation {
 public:
  explicit Points(NodeReader& reader) {
    reader.expect("");
    reader.make_rows({});
  }
};

/// Sites that are made from each row of the input, or of the points if there is none.
class FromRows : public Operation {
 public:
  [[noreturn]] void explain(const Node& node, std::int64_t item, Run& run) const override {
    const int source = source_of(node);
    const int dimension = static_cast<int>(node.stride.size());
    const std::int64_t row = node.is("corners") ? item >> dimension : item;
    Backend& backend = run.backend();
    std::vector<double> values(1 + dimension);
    for (int lane = 0; lane < std::ssize(values); ++lane) {
      values[lane] =
          backend.fetch_element<double>(run.maps().rows(source, backend).coordinates, row, lane);
    }
    const Checks checks = run.checks();
    const std::string subject = text(source == 0 ? "point " : "row ", row, " is ");
    if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); }))
      checks.fail(subject, tuple_text(values), ", which is not finite; drop such rows first");
    if (!is_int32(values[0])) {
      checks.fail(subject, tuple_text(values),
                  ", whose batch index is not an int32; is it the first column?");
    }
    if (!node.size.empty()) {
      checks.fail(subject, "outside the model's spatial size, which is from 0 to ",
                  tuple_text(node.size));
    }
    checks.fail(subject, tuple_text(values),
                ", whose voxel is outside the int32 range; shift the coordinates towards 0 or use "
                "larger voxels");
  }

 protected:
  static int source_of(const Node& node) { return node.inputs.empty() ? 0 : node.inputs[0]; }

  /// Of the node's input, which may be a grid of fewer axes than the graph has.
  static int dimension_of(const NodeReader& reader) {
    const std::vector<int>& stride = reader.input(0).stride;
    return stride.empty() ? reader.graph().info.dimension : static_cast<int>(stride.size());
  }
};

class Cells final : public FromRows {
 public:
  explicit Cells(NodeReader& reader) {
    Node& node = reader.node();
    reader.expect(node.is("voxelize") || node.is("corners") ? "r" : "s");
    const int axes = dimension_of(reader);
    if (node.is("crop") || (node.is("voxelize") && reader.entry().has("size")))
      node.size = reader.per_axis("size", axes);
    reader.make_rows(node.is("crop") ? reader.input(0).stride : reader.per_axis("stride", axes));
    node.constant = reader.input(0).constant;
    node.samples = reader.input(0).samples;
    if (!node.is("rescale")) return;
    node.rows = reader.input(0).rows;
    node.rescaled = true;
  }

  Cloud::Sites build(const Node& node, Run& run, Row most_rows, Backend& backend) const override {
    const int source = node.inputs[0];
    const CellGrid grid{.cell = node.is("rescale") ? run.node(source).stride : node.stride,
                        .stride = node.stride,
                        .box = node.size,
                        .crops = node.is("crop"),
                        .corners = node.is("corners")};
    const auto origin =
        node.is("voxelize") ? SiteSet::Origin::kPoints : SiteSet::Origin::kGenerated;
    return cell_sites(run.maps().rows(source, backend), grid, origin, run.checks(), backend,
                      most_rows);
  }
};

class Samples final : public FromRows {
 public:
  explicit Samples(NodeReader& reader) {
    const bool of_points = reader.node().inputs.empty();
    reader.expect(of_points ? "" : "r");
    reader.make_rows(
        std::vector(of_points ? reader.graph().info.dimension : dimension_of(reader), 1));
    reader.node().rescaled = false;
    reader.node().reads_only_batches = true;
  }

  Cloud::Sites build(const Node& node, Run& run, Row most_rows, Backend& backend) const override {
    return sample_sites(run.maps().rows(source_of(node), backend),
                        static_cast<int>(node.stride.size()), backend, most_rows);
  }
};

class After final : public FromRows {
 public:
  explicit After(NodeReader& reader) {
    reader.expect("s");
    reader.make_rows(reader.kernel(reader.input(0).stride).output_stride);
    Node& node = reader.node();
    node.constant = reader.input(0).constant;
    node.samples = reader.input(0).samples;
    if (node.kernel.transposed && !node.kernel.generative)
      reader.entry().fail("is transposed, so it must be generative");
  }

  Cloud::Sites build(const Node& node, Run& run, Row most_rows, Backend& backend) const override {
    return output_sites(run.maps().cloud(node), run.maps().sites(node.inputs[0]), node.kernel,
                        run.checks(), backend, most_rows);
  }
};

class AllRows final : public FromRows {
 public:
  explicit AllRows(NodeReader& reader) {
    reader.expect("s");
    const Node& voxels = reader.input(0);
    if (!voxels.is("voxelize_features") && !voxels.is("voxelize"))
      reader.entry().fail("needs the voxels of the points, or of other rows, as its input 0");
    reader.make_rows(voxels.stride);
    reader.node().rows = reader.graph().nodes[voxels.inputs[0]].rows;
  }

  Cloud::Sites build(const Node& node, Run& run, Row /*most_rows*/,
                     Backend& backend) const override {
    const Row* const count = run.maps().rows(node.rows, backend).count;
    const Cloud::Sites& voxels = run.maps().sites(node.inputs[0]);
    // Most clouds repeat no site. Their voxels are these rows, and have cheaper maps and gradients.
    const bool captures = backend.capture() != nullptr;
    if (voxels->bound() != run.maps().bound(node.rows) || (captures && run.has_repeats())) {
      run.note_repeats();
      return voxels->all_rows(count, backend);
    }
    if (captures) {
      const auto alarm = backend.allocate<Word64>(1);
      backend.run(CompareCounts{voxels->view(backend).count, count, voxels->bound(), alarm.data()},
                  1);
      backend.capture()->watch(alarm.data());
    }
    return voxels;
  }
};

constexpr auto kKinds = std::to_array<OperationKind>({
    {"points", read_as<Points>},
    {"voxelize", read_as<Cells>},
    {"corners", read_as<Cells>},
    {"crop", read_as<Cells>},
    {"rescale", read_as<Cells>},
    {"samples", read_as<Samples>},
    {"after", read_as<After>},
    {"all_rows", read_as<AllRows>},
});

}  // namespace

OperationKinds site_operations() { return kKinds; }

}  // namespace voxact::detail
