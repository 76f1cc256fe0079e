#include "runtime/graph.h"

#include <limits>
#include <set>

#include "maps/window_links.h"
#include "runtime/json.h"

namespace voxact::detail {
namespace {

constexpr std::size_t kMaxNodes = 1 << 16;
constexpr int kMostInt = std::numeric_limits<int>::max();
constexpr auto kMostChannels = static_cast<int>(kMaxChannels);
constexpr std::string_view kOps =
    "points voxelize corners samples after crop rescale all_rows "
    "input conv pool gather scatter linear instance_norm affine relu cat columns";

KernelShape kernel_of(const Json& kernel) {
  KernelShape shape{
      .size = kernel["size"].wholes(1, kMostInt),
      .stride = kernel["stride"].wholes(1, kMostInt),
      .dilation = kernel["dilation"].wholes(1, kMostInt),
      .region = static_cast<Region>(kernel["region"].choice("cube cross custom window")),
      .transposed = kernel["transposed"].flag(),
      .generative = kernel["generative"].flag()};
  if (kernel.has("padding")) shape.padding = kernel["padding"].wholes(0, kMostInt);
  if (kernel.has("bounds")) shape.bounds = kernel["bounds"].wholes(1, kMostInt);
  if (kernel.has("samples")) shape.samples = kernel["samples"].whole(0, kMostInt);
  for (const Json& offset : kernel["offsets"].items())
    shape.offsets.push_back(offset.wholes(-kMostInt, kMostInt));
  return shape;
}

/// Reads one node, and works out its rows and channels from the nodes before it.
class NodeReader {
 public:
  NodeReader(const Json& entry, const Graph& graph, const Safetensors& file)
      : entry_(entry), graph_(graph), file_(file), index_(static_cast<int>(graph.nodes.size())) {}

  Node read() {
    const std::string name = entry_["op"].text();
    const Words ops = words_of(kOps);
    node_.op = static_cast<Op>(std::ranges::find(ops, name) - ops.begin());
    node_.function = find_function(name);
    if (node_.op == Op::kFunction && node_.function == nullptr) {
      entry_.fail("is ", shown(name), ", which this version of Voxact does not know");
    }
    if ((node_.op == Op::kPoints) != (index_ == 0))
      entry_.fail("is ", shown(name), ", but the points come first, and once");
    node_.inputs = entry_["inputs"].wholes(0, index_ - 1);
    node_.is_features() ? read_features() : read_rows();
    return node_;
  }

 private:
  /// A letter for each input: f for features, r for any rows, and s for sites, which are rows on a
  /// grid.
  void expect(std::string_view kinds) const {
    if (node_.inputs.size() != kinds.size())
      entry_.fail("has ", node_.inputs.size(), " inputs, not ", kinds.size());
    for (std::size_t at = 0; at < kinds.size(); ++at) {
      if (input(at).is_features() != (kinds[at] == 'f') ||
          (kinds[at] == 's' && input(at).op == Op::kPoints)) {
        entry_.fail("needs ",
                    kinds[at] == 'f'   ? "features"
                    : kinds[at] == 's' ? "sites"
                                       : "rows",
                    " as its input ", at);
      }
    }
  }

  [[nodiscard]] const Node& input(std::size_t at) const { return graph_.nodes[node_.inputs[at]]; }

  [[nodiscard]] std::vector<int> per_axis(const std::string& key) const {
    std::vector<int> values = entry_[key].wholes(1, kMostInt);
    if (std::ssize(values) != graph_.info.dimension)
      entry_[key].fail("needs a value for each axis");
    return values;
  }

  /// Only a convolution's offsets are listed, so a pool may have any size.
  Window read_kernel(const Node& from) {
    node_.kernel = kernel_of(entry_["kernel"]);
    const std::string name = text("the kernel of node ", index_);
    const Checks checks(name, Device::cpu());
    Window window(node_.kernel, from.stride, checks);
    if (node_.op == Op::kConv && window.lattice)
      window.deltas = list_deltas(*window.lattice, window.dimension(), checks);
    return window;
  }

  /// A length of 0 in `shape` stands for any count of channels.
  [[nodiscard]] const StoredTensor* tensor(const std::string& key,
                                           const std::vector<std::int64_t>& shape) const {
    const auto found = file_.tensors.find(entry_[key].text());
    if (found == file_.tensors.end())
      entry_[key].fail("is ", shown(entry_[key].text()), ", which the file lacks");
    const auto fits = [](std::int64_t given, std::int64_t wanted) {
      return wanted == 0 ? given <= kMaxChannels : given == wanted;
    };
    if (!std::ranges::equal(found->second.shape, shape, fits)) {
      entry_[key].fail("has the shape ", tuple_text(found->second.shape), ", which does not fit ",
                       tuple_text(shape));
    }
    return &found->second;
  }

  void read_parameters(int count) {
    const std::vector<Json> given = count > 0 ? entry_["parameters"].items() : std::vector<Json>();
    if (std::ssize(given) != count) entry_.fail("needs ", count, " parameters");
    std::ranges::transform(given, node_.parameters.begin(), &Json::real);
  }

  void read_rows() {
    const Op op = node_.op;
    expect(op == Op::kPoints || op == Op::kSamples ? "" : op <= Op::kCorners ? "r" : "s");
    node_.rows = op == Op::kRescale ? input(0).rows : index_;
    node_.rescaled = op == Op::kRescale || (!node_.inputs.empty() && input(0).rescaled);
    if (op == Op::kCrop || (op == Op::kVoxelize && entry_.has("size")))
      node_.size = per_axis("size");
    if (op == Op::kSamples) {
      node_.stride.assign(graph_.info.dimension, 1);
    } else if (op == Op::kCrop) {
      node_.stride = input(0).stride;
    } else if (op == Op::kAllRows) {
      if (input(0).op != Op::kVoxelize || input(0).inputs[0] != 0)
        entry_.fail("needs the voxels of the points as its input 0");
      node_.stride = input(0).stride;
      node_.rows = 0;
    } else if (op == Op::kAfter) {
      node_.stride = read_kernel(input(0)).output_stride;
      if (node_.kernel.transposed && !node_.kernel.generative)
        entry_.fail("is transposed, so it must be generative");
    } else if (op != Op::kPoints) {
      node_.stride = per_axis("stride");
    }
  }

  void read_features() {
    if (node_.op == Op::kInput) {
      expect("");
      node_.channels = graph_.info.channels;
      return;
    }
    node_.op <= Op::kScatter ? read_move() : read_rowwise();
    node_.rows = graph_.nodes[node_.coordinates].rows;
  }

  /// The inputs are the features, the rows that they lie on, and the rows that they go to.
  void read_move() {
    const Op op = node_.op;
    expect(op == Op::kGather ? "fsr" : op == Op::kScatter ? "frs" : "fss");
    if (input(0).rows != input(1).rows)
      entry_.fail("takes features that do not lie on its input 1");
    node_.coordinates = node_.inputs[2];
    node_.channels = input(0).channels;
    if (op != Op::kConv) {
      node_.combine = static_cast<Combine>(
          entry_["reduction"].choice(op == Op::kPool ? "sum mean max" : "sum mean max first last"));
    }
    if (op == Op::kGather || op == Op::kScatter) {
      node_.match = static_cast<Match>(entry_["match"].choice("cell sample corners"));
      return;
    }
    const Window window = read_kernel(input(1));
    node_.along_links = op == Op::kPool && pools_along_links(window, false);
    if (op == Op::kPool) return;
    const std::int64_t volume = std::ssize(window.deltas) / window.dimension();
    node_.groups = entry_["groups"].whole(1, node_.channels);
    node_.weight = tensor("weight", {volume, node_.channels / node_.groups, 0});
    node_.channels = static_cast<int>(node_.weight->shape[2]);
    if (input(0).channels % node_.groups != 0 || node_.channels % node_.groups != 0) {
      entry_.fail("has ", node_.groups, " groups, which do not divide its channels");
    }
  }

  void read_rowwise() {
    const bool binary = node_.op == Op::kFunction && is_binary(node_.function->kind);
    expect(std::string(node_.op == Op::kCat ? std::max<std::size_t>(1, node_.inputs.size())
                       : binary             ? 2
                                            : 1,
                       'f'));
    std::int64_t joined = 0;
    for (std::size_t at = 0; at < node_.inputs.size(); ++at) {
      if (input(at).rows != input(0).rows)
        entry_.fail("combines features that lie on different rows");
      joined += input(at).channels;
    }
    node_.coordinates = input(0).coordinates;
    const int given = node_.channels = input(0).channels;
    switch (node_.op) {
      case Op::kLinear:
        node_.weight = tensor("weight", {given, 0});
        node_.channels = static_cast<int>(node_.weight->shape[1]);
        break;
      case Op::kAffine:
        node_.weight = tensor("scale", {given});
        node_.bias = tensor("bias", {given});
        break;
      case Op::kCat:
        if (joined > kMaxChannels)
          entry_.fail("has ", joined, " channels, but the limit is ", kMaxChannels);
        node_.channels = static_cast<int>(joined);
        break;
      case Op::kColumns:
        node_.first_column = entry_["first"].whole(0, given - 1);
        node_.channels = entry_["count"].whole(1, given - node_.first_column);
        break;
      case Op::kFunction:
        read_parameters(node_.function->parameters);
        if (reduces(node_.function->kind)) node_.channels = 1;
        break;
      default: read_parameters(1);
    }
    if (node_.op == Op::kInstanceNorm && node_.parameters[0] < 0)
      entry_.fail("has a negative epsilon");
    if (!binary) return;
    node_.channels = std::max(given, input(1).channels);
    if (given != input(1).channels && std::min(given, input(1).channels) != 1) {
      entry_.fail("combines ", given, " channels with ", input(1).channels);
    }
  }

  const Json& entry_;
  const Graph& graph_;
  const Safetensors& file_;
  int index_;
  Node node_;
};

void read_cloud_settings(const Json& root, ModelInfo& info) {
  const auto names = [&](const std::string& key, int count) {
    std::vector<std::string> found;
    if (!root.has(key)) return found;
    for (const Json& item : root[key].items()) found.push_back(item.text());
    if (std::ssize(found) != count)
      root[key].fail("has ", found.size(), " names for ", count, " channels");
    return found;
  };
  info.fields = names("fields", info.channels);
  info.classes = names("classes", info.output_channels[0]);
  info.distinct_points = root.has("distinct_points") && root["distinct_points"].flag();
  if (root.has("ranges")) {
    for (const std::string& field : root["ranges"].keys()) {
      const Json range = root["ranges"][field];
      const std::vector<Json> ends = range.items();
      if (std::ranges::count(info.fields, field) == 0) range.fail("is not one of its fields");
      if (ends.size() != 2 || ends[0].real() > ends[1].real()) range.fail("is not [low, high]");
      info.ranges[field] = {ends[0].real(), ends[1].real()};
    }
  }
  if (!root.has("voxel_size")) return;
  const double size = root["voxel_size"].real();
  if (size <= 0) root["voxel_size"].fail("is not positive");
  info.voxel_size = size;
}

/// An instance norm needs them, whether or not the file lists them.
void add_samples(Graph& graph) {
  const auto has = [&](Op op) { return std::ranges::count(graph.nodes, op, &Node::op) > 0; };
  if (!has(Op::kInstanceNorm) || has(Op::kSamples)) return;
  Node samples;
  samples.op = Op::kSamples;
  samples.rows = static_cast<int>(graph.nodes.size());
  samples.stride.assign(graph.info.dimension, 1);
  graph.nodes.push_back(samples);
}

}  // namespace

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

Graph read_graph(const Safetensors& file) {
  const nlohmann::json document = Json::parse(file.metadata.at("voxact.graph"), "its graph");
  const Json root(document, "the graph");
  Graph graph;
  ModelInfo& info = graph.info;
  info.format_version =
      static_cast<int>(parse_count(file.metadata.at("voxact.version")).value_or(0));
  info.metadata = file.metadata;
  info.dimension = root["dimension"].whole(1, kMaxDimension);
  info.channels = root["channels"].whole(1, kMostChannels);
  info.dtype = static_cast<DType>(root["dtype"].choice("float16 bfloat16 float32 float64"));

  std::set<const StoredTensor*> used;
  const std::vector<Json> entries = root["nodes"].items("node");
  if (entries.size() > kMaxNodes)
    root.fail("has ", entries.size(), " nodes, but the limit is ", kMaxNodes);
  for (const Json& entry : entries) {
    graph.nodes.push_back(NodeReader(entry, graph, file).read());
    used.insert({graph.nodes.back().weight, graph.nodes.back().bias});
    info.operations += static_cast<int>(graph.nodes.back().op > Op::kInput);
  }
  for (const auto& [name, tensor] : file.tensors) {
    if (!used.contains(&tensor)) refuse("no node uses its tensor ", shown(name));
    info.parameters += tensor.elements();
  }
  graph.outputs = root["outputs"].wholes(0, static_cast<int>(graph.nodes.size()) - 1);
  if (graph.outputs.empty()) root.fail("has no output");
  for (const int output : graph.outputs) {
    if (!graph.nodes[output].is_features())
      refuse("its output, node ", output, ", is not features");
    info.output_channels.push_back(graph.nodes[output].channels);
  }
  read_cloud_settings(root, info);
  add_samples(graph);
  return graph;
}

}  // namespace voxact::detail
