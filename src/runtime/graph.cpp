#include "runtime/graph.h"

#include <algorithm>

#include "core/element.h"
#include "runtime/node_reader.h"

namespace voxact::detail {
namespace {

constexpr std::size_t kMaxNodes = 1 << 16;

WantedGradients read_gradients(const Json& root, const GraphSource& source) {
  const Json entry = root["gradients"];
  WantedGradients wanted{
      .outputs = entry["outputs"].wholes(0, static_cast<int>(root["outputs"].items().size()) - 1),
      .tensors = {},
      .input = entry["input"].flag()};
  for (const int index : entry["tensors"].wholes(0, static_cast<int>(source.shapes.size()) - 1))
    wanted.tensors.push_back(std::to_string(index));
  return wanted;
}

}  // namespace

std::vector<int> Graph::nodes_of_rows() const {
  std::vector<int> found;
  for (int index = 0; index < std::ssize(nodes); ++index) {
    if (!nodes[index].is_features()) found.push_back(index);
  }
  return found;
}

bool Graph::wants_gradient_of(int tensor) const {
  return gradients && std::ranges::count(gradients->tensors, tensors[tensor].name) > 0;
}

bool Graph::counts_samples() const {
  return std::ranges::any_of(nodes, [](const Node& node) {
    return (node.constant || !node.shape.empty()) && !node.samples;
  });
}

bool Graph::reads_places() const {
  return std::ranges::any_of(nodes, [](const Node& node) {
    return !node.reads_only_batches && std::ranges::count(node.inputs, 0) > 0;
  });
}

void require_known_format(const std::map<std::string, std::string>& metadata) {
  if (!metadata.contains("voxact.version") || !metadata.contains("voxact.graph")) {
    refuse("it holds tensors but no Voxact graph; make a model with voxact.export");
  }
  const std::string& version = metadata.at("voxact.version");
  if (parse_count(version) > kFormatVersion) {
    refuse("it is of format ", version, ", which is newer than this Voxact's ", kFormatVersion,
           "; upgrade Voxact");
  }
  if (parse_count(version) < 1) refuse("there is no format ", shown(version));
}

Graph read_graph(const GraphSource& source) {
  const Json root = Json::parse(source.json, "its graph", "the graph");
  Graph graph;
  graph.is_live = source.is_live;
  if (source.is_live && root.has("gradients")) graph.gradients = read_gradients(root, source);
  ModelInfo& info = graph.info;
  info.dimension = root["dimension"].whole(1, kMaxDimension);
  info.channels = root["channels"].whole(1, static_cast<int>(kMaxChannels));
  info.dtype = source.dtype.value_or(
      static_cast<DType>(root["dtype"].choice("float16 bfloat16 float32 float64")));
  if (is_integer(info.dtype)) refuse("a model cannot run in ", info.dtype);

  const std::vector<Json> entries = root["nodes"].items("node");
  if (entries.size() > kMaxNodes)
    root.fail("has ", entries.size(), " nodes, but the limit is ", kMaxNodes);
  NodeReader reader(source, graph);
  for (const Json& entry : entries) {
    reader.read(entry);
    const Node& node = graph.nodes.back();
    info.operations += static_cast<int>(node.is_features() && !node.is("input"));
  }
  for (const int output : root["outputs"].wholes(0, static_cast<int>(entries.size()) - 1)) {
    const Node& node = graph.nodes[graph.outputs.emplace_back(reader.indices()[output])];
    if (!node.is_features()) refuse("its output, node ", output, ", is not features");
    info.output_channels.push_back(node.channels);
  }
  if (graph.outputs.empty()) root.fail("has no output");
  if (source.is_live && root.has("counts")) {
    for (const int node : root["counts"].wholes(0, static_cast<int>(entries.size()) - 1))
      graph.counted.push_back(reader.indices()[node]);
  }
  read_cloud_settings(root, info);
  return graph;
}

}  // namespace voxact::detail
