// Nodes that only say where features lie. The memory plan and the backward pass know each of them.
#include <algorithm>
#include <array>

#include "runtime/node_reader.h"
#include "runtime/operation.h"

namespace voxact::detail {
namespace {

class Input final : public Operation {
 public:
  explicit Input(NodeReader& reader) {
    const Graph& graph = reader.graph();
    Node& node = reader.node();
    reader.expect("");
    reader.make_features(0, graph.info.channels);
    node.by_row = true;
    node.varies = graph.gradients && graph.gradients->input;
    if (graph.input_dtype.value_or(node.dtype) != node.dtype)
      reader.entry().fail("takes the input in another dtype than an earlier node");
  }
};

class Cat final : public Operation {
 public:
  explicit Cat(NodeReader& reader) {
    const std::size_t parts = std::max<std::size_t>(1, reader.node().inputs.size());
    reader.expect(std::string(parts, 'f'));
    std::int64_t joined = 0;
    for (std::size_t at = 0; at < parts; ++at) joined += reader.input(at).channels;
    reader.make_features_by_row(joined);
  }
};

class Columns final : public Operation {
 public:
  explicit Columns(NodeReader& reader) {
    reader.expect("f");
    const int given = reader.input(0).channels;
    const int first = reader.entry()["first"].whole(0, given - 1);
    reader.node().first_column = first;
    reader.make_features_by_row(reader.entry()["count"].whole(1, given - first));
  }
};

constexpr auto kKinds = std::to_array<OperationKind>({
    {"input", read_as<Input>},
    {"cat", read_as<Cat>},
    {"columns", read_as<Columns>},
});

}  // namespace

OperationKinds column_operations() { return kKinds; }

}  // namespace voxact::detail
