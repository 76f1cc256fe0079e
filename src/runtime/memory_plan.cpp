#include <numeric>
#include <ranges>

#include "runtime/program.h"

namespace voxact::detail {

std::vector<Pass> place_values(Program& program, const std::vector<Pass>& passes) {
  const std::vector<Node>& nodes = program.graph.nodes;
  std::vector<Value>& values = program.values;
  for (const Node& node : nodes) {
    values.push_back({node.rows, node.channels, node.dtype, static_cast<int>(values.size())});
    values.back().samples = node.samples;
    if (!node.shape.empty())
      values.back().per_sample =
          std::reduce(node.shape.begin(), node.shape.end(), std::int64_t{1}, std::multiplies());
  }

  // An input of a concatenation is written straight into it, unless it has a place already. Later
  // ones choose first, so that nested ones end up in the outermost.
  std::vector<Pass> kept;
  for (const Pass& pass : std::views::reverse(passes)) {
    const Node& source = nodes[pass.source];
    Value& part = values[pass.source];
    if (nodes[pass.result].is("cat") && part.owner == pass.source && !source.first_column &&
        !source.is("input")) {
      part.owner = values[pass.result].owner;
      part.column = values[pass.result].column + pass.column;
    } else {
      kept.push_back(pass);
    }
  }
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    const std::optional<int> first = nodes[index].first_column;
    if (!first) continue;
    const Value& whole = values[nodes[index].inputs[0]];
    values[index].owner = whole.owner;
    values[index].column = whole.column + *first;
  }
  return {kept.rbegin(), kept.rend()};
}

void plan_memory(Program& program) {
  std::vector<bool> is_used_later(program.values.size());
  for (Task& task : std::views::reverse(program.tasks)) {
    for (const std::vector<int>* used : {&task.reads, &task.writes}) {
      for (const int value : *used) {
        const int owner = program.values[value].owner;
        if (!is_used_later[owner]) task.frees.push_back(owner);
        is_used_later[owner] = true;
      }
    }
  }
}

}  // namespace voxact::detail
