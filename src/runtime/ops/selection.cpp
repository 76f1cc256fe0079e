// Rows that are chosen from others or joined from several, and features that move to them and back.
#include "maps/selection.h"

#include <algorithm>

#include "ops/function.h"
#include "ops/take_rows.h"
#include "runtime/backward.h"
#include "runtime/ops/row_operations.h"

namespace voxact::detail {
namespace {

class Union final : public Operation {
 public:
  explicit Union(NodeReader& reader)
      : largest_first_(reader.entry().has("largest_first") &&
                       reader.entry()["largest_first"].flag()) {
    const std::size_t count = std::max<std::size_t>(1, reader.node().inputs.size());
    reader.expect(std::string(count, 's'));
    std::vector<int> stride = reader.input(0).stride;
    for (std::size_t at = 1; at < count; ++at) {
      const std::vector<int>& other = reader.input(at).stride;
      if (other.size() != stride.size())
        reader.entry().fail("joins sites of ", stride.size(), " and ", other.size(), " axes");
      stride = common_stride(stride, other);
    }
    reader.make_rows(stride);
  }

  Cloud::Sites build(const Node& node, Run& run, Row most_rows, Backend& backend) const override {
    std::vector<Cloud::Sites> maps;
    maps.reserve(node.inputs.size());
    for (const int input : node.inputs) maps.push_back(run.maps().sites(input));
    return united_sites(maps, largest_first_, run.checks(), backend, most_rows);
  }

 private:
  bool largest_first_;
};

/// What is chosen from sites is sites, and what is chosen from other rows is not.
class Chosen final : public Operation {
 public:
  explicit Chosen(NodeReader& reader) {
    const Node& node = reader.node();
    const Json& entry = reader.entry();
    reader.expect(node.is("top") ? "rxx" : "rx");
    if (reader.input(0).rows != node.inputs[0] || reader.input(1).rows != node.inputs[0])
      entry.fail("needs the rows that its input 1 lies on as its input 0");
    for (std::size_t at = 1; at < node.inputs.size(); ++at) {
      if (reader.input(at).channels != 1) entry.fail("needs one channel in its input ", at);
    }
    if (node.is("top")) {
      if (!is_groups(reader.graph().nodes[reader.input(2).rows]))
        entry.fail("needs features on groups as its input 2");
      largest_ = entry["largest"].flag();
    }
    reader.make_rows(reader.input(0).stride);
  }

  PaddedRows list(const Node& node, Run& run, Row most_rows, Backend& backend) const override {
    return run.kept<Selection>(node.rows)
        .emplace(choose(node, run, most_rows, backend))
        .chosen.rows();
  }

  Cloud::Sites build(const Node& node, Run& run, Row most_rows, Backend& backend) const override {
    const CellGrid grid{
        .cell = node.stride, .stride = node.stride, .box = {}, .crops = false, .corners = false};
    return cell_sites(list(node, run, most_rows, backend), grid, SiteSet::Origin::kGenerated,
                      run.checks(), backend, most_rows);
  }

 private:
  Selection choose(const Node& node, Run& run, Row most_rows, Backend& backend) const {
    const PaddedRows rows = run.maps().rows(node.inputs[0], backend);
    const int width = width_of(node, run.graph());
    const auto column = [&](int at) { return as_matrix(run.view(node.inputs[at])).read_only(); };
    if (node.is("select")) return select_masked(rows, width, column(1), backend, most_rows);
    const int groups = run.node(node.inputs[2]).rows;
    const RowGroups grouped =
        grouping(rows, run.maps().rows(groups, backend), run.node(groups).is("batches"));
    return select_best({grouped, column(1), column(2), largest_}, width, backend, most_rows);
  }

  bool largest_ = true;
};

/// The inputs are the features, the rows that they lie on, and the rows that they go to. Each row
/// has at most one partner, so the gradient is the same move the other way.
class Take final : public Operation {
 public:
  explicit Take(NodeReader& reader) {
    reader.expect("frr");
    reader.require_on_its_rows();
    const Graph& graph = reader.graph();
    const Node& from = reader.input(1);
    const Node& onto = reader.input(2);
    const bool related = from.rows == onto.rows || is_chosen_from(from.rows, onto.rows, graph) ||
                         is_chosen_from(onto.rows, from.rows, graph);
    if (!related && (from.stride.empty() || from.stride.size() != onto.stride.size()))
      reader.entry().fail("needs rows and a choice of them, or sites of as many axes");
    reader.make_features(reader.node().inputs[2], reader.input(0).channels);
  }

  void queue(const Node& node, const Pass& pass, Run& run) const override {
    move(node.inputs[0], node.inputs[1], pass.result, node.inputs[2], run);
  }

  void derive(const Node& node, const Pass& /*pass*/, int gradient,
              Backward& backward) const override {
    const int from = node.inputs[1];
    const int onto = node.inputs[2];
    if (backward.node(from).rows == backward.node(onto).rows)
      return backward.give(node.inputs[0], gradient);
    const int out = backward.new_like(node.inputs[0]);
    backward.prepare([=](Run& run) { links(onto, from, run); });
    backward.add({{gradient}, {out}, [=](Run& run) { move(gradient, onto, out, from, run); }});
    backward.give(node.inputs[0], out);
  }

 private:
  static bool is_chosen_from(int source, int chosen, const Graph& graph) {
    const Node& node = graph.nodes[chosen];
    return (node.is("select") || node.is("top")) && node.inputs[0] == source;
  }

  static const IndexMap& links(int from, int onto, Run& run) {
    const int source = run.node(from).rows;
    const int target = run.node(onto).rows;
    return links_between(from, onto, run, [&] {
      const bool forth = is_chosen_from(source, target, run.graph());
      if (!forth && !is_chosen_from(target, source, run.graph()))
        return matching_links(*run.maps().sites(from), *run.maps().sites(onto), run.backend());
      const Pairing& pairing = run.kept<Selection>(forth ? target : source).value().links;
      return forth ? pairing.forth : pairing.back;
    });
  }

  static void move(int value, int from, int out, int onto, Run& run) {
    if (run.node(from).rows == run.node(onto).rows) {
      apply({Function::kCopy, {}, {run.view(value)}, run.count(out)}, run.view(out), run.backend());
    } else {
      take_rows(links(from, onto, run), run.view(value), run.view(out), run.backend());
    }
  }
};

}  // namespace

std::shared_ptr<const Operation> read_union(NodeReader& reader) { return read_as<Union>(reader); }
std::shared_ptr<const Operation> read_selection(NodeReader& reader) {
  return read_as<Chosen>(reader);
}
std::shared_ptr<const Operation> read_take(NodeReader& reader) { return read_as<Take>(reader); }

}  // namespace voxact::detail
