// Groups of rows, reductions over each, and the way back from a group to its rows.
#include "maps/groups.h"

#include <algorithm>
#include <array>

#include "ops/row_steps.h"
#include "ops/take_rows.h"
#include "runtime/backward.h"
#include "runtime/ops/row_operations.h"
#include "voxact/pool.h"

namespace voxact::detail {
namespace {

class Groups final : public Operation {
 public:
  explicit Groups(NodeReader& reader) {
    reader.expect(reader.node().is("whole") ? "" : "r");
    reader.make_rows({});
    reader.node().reads_only_batches = true;
  }

  PaddedRows list(const Node& node, Run& run, Row most_rows, Backend& backend) const override {
    const int width = width_of(node, run.graph());
    std::optional<RowSet>& groups = run.kept<RowSet>(node.rows);
    if (node.is("whole")) return groups.emplace(one_group(width, backend)).rows();
    const PaddedRows rows = run.maps().rows(node.inputs[0], backend);
    return groups.emplace(batch_groups(rows, width, run.checks(), backend, most_rows)).rows();
  }
};

class ByBatch final : public Operation {
 public:
  explicit ByBatch(NodeReader& reader) {
    reader.expect("r");
    for (const Json& number : reader.entry()["numbers"].items()) numbers_.push_back(number.real());
    if (numbers_.empty()) reader.entry().fail("has no numbers");
    reader.make_features(reader.node().inputs[0], 1);
    reader.node().reads_only_batches = true;
  }

  void queue(const Node& node, const Pass& pass, Run& run) const override {
    Backend& backend = run.backend();
    const Buffer<double> numbers = backend.to_device(numbers_);
    const TensorView out = run.view(pass.result);
    backend.run(FillByBatch{run.maps().rows(node.inputs[0], backend), numbers.data(),
                            static_cast<int>(numbers.size()) - 1, as_matrix(out)},
                out.shape[0]);
  }

 private:
  std::vector<double> numbers_;
};

/// Features that move between some rows and their groups. The inputs are the features, the rows
/// that they lie on, and the rows that they go to.
class Grouped : public Operation {
 protected:
  Grouped(NodeReader& reader, int groups_at) {
    reader.expect("frr");
    reader.require_on_its_rows();
    if (!is_groups(reader.input(groups_at)))
      reader.entry().fail("needs groups as its input ", groups_at);
    Node& node = reader.node();
    groups_ = node.inputs[groups_at];
    rows_ = node.inputs[3 - groups_at];
    reader.make_features(node.inputs[2], reader.input(0).channels);
    node.reads_only_batches = true;
  }

  /// From the groups.
  const IndexMap& outward(Run& run) const {
    return links_between(groups_, rows_, run, [&] {
      Backend& backend = run.backend();
      return group_links(
          grouping(run.maps().rows(rows_, backend), run.maps().rows(groups_, backend),
                   run.node(groups_).is("batches")),
          backend);
    });
  }

  IndexMap inward(Run& run) const {
    const IndexMap map = outward(run).reversed();
    const Capture::Branch branch(run.backend());
    CheckedLinks::grouped(map, run.backend());
    return map;
  }

 private:
  int groups_;
  int rows_;
};

class Reduce final : public Grouped {
 public:
  explicit Reduce(NodeReader& reader)
      : Grouped(reader, 2),
        reduction_(
            std::array{Reduction::kSum, Reduction::kMean,
                       Reduction::kMax}[reader.entry()["reduction"].choice("sum mean max")]) {}

  void queue(const Node& node, const Pass& pass, Run& run) const override {
    const int index = pass.operation.value_or(0);
    Pooling pooling{run.view(node.inputs[0]), run.view(pass.result, 1), reduction_};
    if (reduction_ == Reduction::kMax && run.differentiates(index)) {
      const OwnedTensor winners =
          new_tensor(DType::kInt32, {pooling.out.shape[0], node.channels}, run.backend());
      pooling.winners = run.kept<OwnedTensor>(index).emplace(winners).view;
    }
    pool(inward(run), pooling, run.context());
  }

  void derive(const Node& node, const Pass& pass, int gradient, Backward& backward) const override {
    const int index = pass.operation.value_or(0);
    const int out = backward.new_like(node.inputs[0]);
    backward.add({{gradient}, {out}, [=, this](Run& run) {
                    Pooling pooling{run.view(gradient, 1), run.view(out), reduction_};
                    if (const auto& winners = run.kept<OwnedTensor>(index))
                      pooling.winners = winners->view;
                    pool_gradient(inward(run), pooling, run.context());
                  }});
    backward.give(node.inputs[0], out);
  }

 private:
  Reduction reduction_;
};

class Spread final : public Grouped {
 public:
  explicit Spread(NodeReader& reader) : Grouped(reader, 1) {}

  void queue(const Node& node, const Pass& pass, Run& run) const override {
    take_rows(outward(run), run.view(node.inputs[0]), run.view(pass.result), run.backend());
  }

  void derive(const Node& node, const Pass& /*pass*/, int gradient,
              Backward& backward) const override {
    const int out = backward.new_like(node.inputs[0]);
    backward.prepare([this](Run& run) { inward(run); });
    backward.add({{gradient}, {out}, [=, this](Run& run) {
                    pool(inward(run), {run.view(gradient), run.view(out, 1)}, run.context());
                  }});
    backward.give(node.inputs[0], out);
  }
};

}  // namespace

std::shared_ptr<const Operation> read_groups(NodeReader& reader) { return read_as<Groups>(reader); }
std::shared_ptr<const Operation> read_by_batch(NodeReader& reader) {
  return read_as<ByBatch>(reader);
}
std::shared_ptr<const Operation> read_reduce(NodeReader& reader) { return read_as<Reduce>(reader); }
std::shared_ptr<const Operation> read_spread(NodeReader& reader) { return read_as<Spread>(reader); }

}  // namespace voxact::detail
