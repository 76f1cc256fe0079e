#include "voxact/model.h"

#include <cmath>
#include <map>

#include "io/file.h"
#include "runtime/checksum.h"
#include "runtime/program.h"

namespace voxact {
namespace detail {
namespace {

/// As [offsets, in, out]; a linear layer has one offset.
OwnedTensor converted(const StoredTensor& weight, DType dtype, Backend& backend) {
  const std::vector<std::int64_t>& shape = weight.shape;
  const OwnedTensor tensor =
      new_tensor(dtype, {shape.size() == 3 ? shape[0] : 1, shape.end()[-2], shape.back()}, backend);
  if (dtype == weight.dtype) {
    backend.upload(tensor.view.data, weight.bytes.data(), weight.bytes.size());
    return tensor;
  }
  const Matrix elements{tensor.view.data, dtype, 1};
  for (std::int64_t index = 0; index < weight.elements(); ++index) {
    const double value = weight.at(index);
    elements.store(index, 0, value);
    if (std::isfinite(value) && !std::isfinite(elements.load<double>(index))) {
      refuse("it has a weight of ", value, ", which ", dtype, " cannot hold");
    }
  }
  return tensor;
}

}  // namespace

Program load_program(std::string_view bytes, const ModelOptions& options) {
  const Safetensors file = parse_safetensors(bytes, require_known_format);
  Program program{read_graph(file), {}, {}, {}};
  ModelInfo& info = program.graph.info;
  require_intact(file, info.format_version);
  info.dtype = options.dtype.value_or(info.dtype);
  if (is_integer(info.dtype)) refuse("a model cannot run in ", info.dtype);
  program.passes = fuse(program.graph);
  plan_memory(program);

  const auto backend = make_backend({}, "loading a model");
  std::map<const StoredTensor*, OwnedTensor> weights;
  for (Pass& pass : program.passes) {
    const Node& node = program.graph.nodes[pass.operation.value_or(0)];
    info.passes += static_cast<int>(node.op != Op::kInput);
    if (node.weight == nullptr) continue;
    if (!weights.contains(node.weight))
      weights[node.weight] = converted(*node.weight, info.dtype, *backend);
    pass.weight = weights[node.weight];
  }
  for (Node& node : program.graph.nodes) node.weight = node.bias = nullptr;
  return program;
}

}  // namespace detail

Model Model::load(const std::filesystem::path& path, const ModelOptions& options) {
  return Model(detail::with_file(path, [&](std::string_view bytes) {
    return std::make_shared<const detail::Program>(detail::load_program(bytes, options));
  }));
}

const ModelInfo& Model::info() const { return program_->graph.info; }

}  // namespace voxact
