// The rows of several nodes, one node after the other, and their features among those.
#include <algorithm>

#include "maps/selection.h"
#include "ops/take_rows.h"
#include "runtime/backward.h"
#include "runtime/ops/row_operations.h"

namespace voxact::detail {
namespace {

class EndToEnd final : public Operation {
 public:
  explicit EndToEnd(NodeReader& reader) {
    const std::size_t count = std::max<std::size_t>(1, reader.node().inputs.size());
    reader.expect(std::string(count, 'r'));
    for (std::size_t at = 0; at < count; ++at) {
      if (width_of(reader.input(at), reader.graph()) != 1 + reader.graph().info.dimension)
        reader.entry().fail("needs rows with the axes of the points as its input ", at);
    }
    reader.make_rows({});
  }

  PaddedRows list(const Node& node, Run& run, Row /*most_rows*/, Backend& backend) const override {
    std::vector<PaddedRows> parts;
    parts.reserve(node.inputs.size());
    for (const int input : node.inputs) parts.push_back(run.maps().rows(input, backend));
    const Concatenation made =
        concatenate(parts, width_of(node, run.graph()), run.checks(), backend);
    return run.kept<Concatenation>(node.rows).emplace(made).joined.rows();
  }
};

class Place final : public Operation {
 public:
  explicit Place(NodeReader& reader) {
    reader.expect("fr");
    const Node& joined = reader.input(1);
    if (!joined.is("end_to_end")) reader.entry().fail("needs rows end to end as its input 1");
    part_ = reader.entry()["part"].whole(0, static_cast<int>(joined.inputs.size()) - 1);
    if (reader.graph().nodes[joined.inputs[part_]].rows != reader.input(0).rows)
      reader.entry().fail("takes features that do not lie on its part");
    reader.make_features(reader.node().inputs[1], reader.input(0).channels);
  }

  void queue(const Node& node, const Pass& pass, Run& run) const override {
    take_rows(links(node.rows, run).forth, run.view(node.inputs[0]), run.view(pass.result),
              run.backend());
  }

  void derive(const Node& node, const Pass& /*pass*/, int gradient,
              Backward& backward) const override {
    const int out = backward.new_like(node.inputs[0]);
    backward.add({{gradient}, {out}, [this, gradient, out, rows = node.rows](Run& run) {
                    take_rows(links(rows, run).back, run.view(gradient), run.view(out),
                              run.backend());
                  }});
    backward.give(node.inputs[0], out);
  }

 private:
  [[nodiscard]] const Pairing& links(int rows, Run& run) const {
    const std::optional<Concatenation>& made = run.kept<Concatenation>(rows);
    if (!made) throw Error("rows are placed before they are joined; this is a fault in Voxact");
    return made->links[part_];
  }

  int part_;
};

}  // namespace

std::shared_ptr<const Operation> read_end_to_end(NodeReader& reader) {
  return read_as<EndToEnd>(reader);
}
std::shared_ptr<const Operation> read_place(NodeReader& reader) { return read_as<Place>(reader); }

}  // namespace voxact::detail
