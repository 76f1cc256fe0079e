// Features that move to other rows with no weights: pools, gathers and scatters.
#include <array>
#include <variant>

#include "maps/window_links.h"
#include "ops/function.h"
#include "runtime/backward.h"
#include "runtime/node_reader.h"
#include "runtime/operation.h"
#include "runtime/run.h"
#include "voxact/pool.h"

namespace voxact::detail {
namespace {

/// The inputs are the features, the rows that they lie on, and the rows that they go to.
class Move final : public Operation {
 public:
  explicit Move(NodeReader& reader) {
    Node& node = reader.node();
    const Json& entry = reader.entry();
    const bool is_pool = node.is("pool");
    reader.expect(is_pool ? "fss" : node.is("gather") ? "fsr" : "frs");
    reader.require_on_its_rows();
    reader.make_features(node.inputs[2], reader.input(0).channels);
    combine_ = static_cast<Combine>(
        entry["reduction"].choice(is_pool ? "sum mean max" : "sum mean max first last"));
    floored_ = combine_ == Combine::kMax && entry.has("floored") && entry["floored"].flag();
    if (is_pool) {
      node.along_links = pools_along_links(reader.kernel(reader.input(1).stride), false);
      return;
    }
    node.match = static_cast<Match>(entry["match"].choice("cell sample corners"));
    node.reads_only_batches = node.match == Match::kSample;
  }

  void queue(const Node& node, const Pass& pass, Run& run) const override {
    const int index = pass.operation.value_or(0);
    const int spare = spare_rows(node, run);
    Pooling pooling{run.view(node.inputs[0], spare), run.view(pass.result, spare), reduction()};
    if (has_winners() && run.differentiates(index)) {
      const TensorView& out = pooling.out;
      pooling.winners =
          run.kept<OwnedTensor>(index)
              .emplace(new_tensor(DType::kInt32, {out.shape[0], out.shape[1]}, run.backend()))
              .view;
    }
    std::visit([&](const auto& map) { pool(map, pooling, run.context()); }, map_of(index, run));
    if (!floored_) return;
    const TensorView out = run.view(pass.result);
    apply({Function::kClampMin, {}, {out}, run.count(pass.result)}, out, run.backend());
  }

  void derive(const Node& node, const Pass& pass, int gradient, Backward& backward) const override {
    const int index = pass.operation.value_or(0);
    const int input = node.inputs[0];
    const int out = backward.new_like(input);
    backward.prepare([index, this](Run& run) {
      const WindowMap map = map_of(index, run);
      if (const auto* const links = std::get_if<IndexMap>(&map))
        return prepare_gradients(*links, run.backend());
      prepare_gradients(std::get<VerifiedMap>(map), {.input = true}, run.backend());
    });
    backward.add({floored_ ? std::vector{gradient, input, pass.result} : std::vector{gradient},
                  {out},
                  [=, this](Run& run) {
                    const int spare = spare_rows(run.node(index), run);
                    Pooling pooling{run.view(gradient, spare), run.view(out, spare),
                                    floored_ ? Reduction::kSum : reduction()};
                    if (floored_)
                      pooling.matching = {run.view(pass.result, spare), run.view(input, spare)};
                    if (const auto& winners = run.kept<OwnedTensor>(index))
                      pooling.winners = winners->view;
                    std::visit([&](const auto& map) { pool_gradient(map, pooling, run.context()); },
                               map_of(index, run));
                  }});
    backward.give(input, out);
  }

 private:
  [[nodiscard]] Reduction reduction() const {
    return combine_ == Combine::kMean  ? Reduction::kMean
           : combine_ == Combine::kMax ? Reduction::kMax
                                       : Reduction::kSum;
  }

  [[nodiscard]] bool has_winners() const { return combine_ == Combine::kMax && !floored_; }

  static int spare_rows(const Node& node, const Run& run) {
    return !node.is("pool") || (node.along_links && run.backend().capture() != nullptr) ? 1 : 0;
  }

  [[nodiscard]] WindowMap map_of(int index, Run& run) const {
    const Node& node = run.node(index);
    const int from = node.inputs[1];
    const int onto = node.inputs[2];
    if (node.along_links) return run.maps().window_links_of(index);
    if (node.is("pool")) return run.maps().windows(index, run);
    return run.maps().links(node.is("gather") ? Linking{from, onto, node.match, combine_}
                                              : Linking{onto, from, node.match, combine_, true},
                            run.backend());
  }

  Combine combine_;
  /// A maximum that is at least 0, whose whole gradient goes to each input that equals it.
  bool floored_;
};

constexpr auto kKinds = std::to_array<OperationKind>({
    {"pool", read_as<Move>},
    {"gather", read_as<Move>},
    {"scatter", read_as<Move>},
});

}  // namespace

OperationKinds move_operations() { return kKinds; }

}  // namespace voxact::detail
