#include <algorithm>
#include <ranges>

#include "runtime/program.h"

namespace voxact::detail {
namespace {

/// The node whose matrix holds a value, and the value's first column in it.
struct Home {
  int owner;
  int column;
};

/// An input of a concatenation is written straight into it, unless it has a home already. Later
/// ones choose first, so that nested ones end up in the outermost.
std::vector<Home> find_homes(Program& program) {
  const std::vector<Node>& nodes = program.graph.nodes;
  std::vector<Home> homes;
  homes.reserve(nodes.size());
  for (int index = 0; index < std::ssize(nodes); ++index) homes.push_back({index, 0});
  std::vector<Pass> kept;
  for (const Pass& pass : std::views::reverse(program.passes)) {
    const bool movable =
        homes[pass.source].owner == pass.source && nodes[pass.source].op != Op::kColumns;
    if (nodes[pass.result].op == Op::kCat && movable) {
      homes[pass.source] = {homes[pass.result].owner, homes[pass.result].column + pass.column};
    } else {
      kept.push_back(pass);
    }
  }
  program.passes.assign(kept.rbegin(), kept.rend());
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    if (nodes[index].op != Op::kColumns) continue;
    const Home whole = homes[nodes[index].inputs[0]];
    homes[index] = {whole.owner, whole.column + nodes[index].first_column};
  }
  return homes;
}

/// By owner: the last pass that touches its matrix.
std::vector<std::size_t> last_uses(const Program& program, const std::vector<Home>& homes) {
  std::vector<std::size_t> last(homes.size());
  for (std::size_t at = 0; at < program.passes.size(); ++at) {
    const Pass& pass = program.passes[at];
    for (const int value : {pass.result, pass.source, pass.residual.value_or(pass.source)})
      last[homes[value].owner] = at;
    if (!pass.operation) continue;
    for (const int value : program.graph.nodes[*pass.operation].inputs)
      last[homes[value].owner] = at;
  }
  for (const int output : program.graph.outputs) last[homes[output].owner] = program.passes.size();
  return last;
}

}  // namespace

void plan_memory(Program& program) {
  const std::vector<Node>& nodes = program.graph.nodes;
  const std::vector<Home> homes = find_homes(program);
  const std::vector<std::size_t> last = last_uses(program, homes);
  std::vector<int> slot_of(nodes.size(), -1);
  std::vector<std::size_t> busy_until;
  for (std::size_t at = 0; at < program.passes.size(); ++at) {
    const int owner = homes[program.passes[at].result].owner;
    if (slot_of[owner] >= 0) continue;
    const Node& node = nodes[owner];
    const bool is_input = node.op == Op::kInput;
    int slot = is_input ? static_cast<int>(busy_until.size()) : 0;
    while (slot < std::ssize(busy_until) &&
           (busy_until[slot] >= at || program.slots[slot].rows != node.rows))
      ++slot;
    if (slot == std::ssize(busy_until)) {
      program.slots.push_back({node.rows, 0, is_input});
      busy_until.push_back(0);
    }
    program.slots[slot].width = std::max(program.slots[slot].width, node.channels);
    busy_until[slot] = is_input ? program.passes.size() : last[owner];
    slot_of[owner] = slot;
  }
  for (const auto [owner, column] : homes)
    program.places.push_back({slot_of[owner], nodes[owner].channels, column});
  std::erase_if(program.passes, [&](const Pass& pass) {
    return program.slots[program.places[pass.result].slot].is_input;
  });
}

}  // namespace voxact::detail
