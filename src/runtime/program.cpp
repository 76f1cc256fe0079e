#include "runtime/program.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "io/lines.h"
#include "runtime/backward.h"
#include "runtime/checksum.h"
#include "runtime/operation.h"
#include "runtime/pair_counts.h"
#include "runtime/run.h"
#include "runtime/safetensors.h"
#include "runtime/terms.h"

namespace voxact::detail {
namespace {

OwnedTensor converted(const StoredTensor& stored, DType dtype, Backend& backend) {
  OwnedTensor tensor = new_tensor(dtype, {stored.elements()}, backend);
  TensorView& view = tensor.view;
  view.rank = static_cast<int>(stored.shape.size());
  std::int64_t stride = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    view.shape[axis] = stored.shape[axis];
    view.strides[axis] = stride;
    stride *= stored.shape[axis];
  }
  if (dtype == stored.dtype) {
    backend.upload(view.data, stored.bytes.data(), stored.bytes.size());
    return tensor;
  }
  const Matrix elements{view.data, dtype, 1};
  for (std::int64_t index = 0; index < stored.elements(); ++index) {
    const double value = stored.at(index);
    elements.store(index, 0, value);
    if (std::isfinite(value) && !std::isfinite(elements.load<double>(index)))
      refuse("it has a weight of ", value, ", which ", dtype, " cannot hold");
  }
  return tensor;
}

std::vector<int> features_among(const std::vector<int>& nodes, const Graph& graph) {
  std::vector<int> found = nodes;
  std::erase_if(found, [&](int node) { return !graph.nodes[node].is_features(); });
  return found;
}

Task task_of_rows(int index, const Graph& graph) {
  const Node& node = graph.nodes[index];
  return {node.along_links ? std::vector<int>() : features_among(node.inputs, graph),
          {},
          [index](Run& run) { run.maps().build(index, run); }};
}

Task task_of(const Pass& pass, const Graph& graph) {
  Task task{pass.operation ? features_among(graph.nodes[*pass.operation].inputs, graph)
                           : std::vector{pass.source},
            {pass.result},
            [pass](Run& run) {
              if (!pass.operation) return apply_terms(pass, run);
              const Node& node = run.node(*pass.operation);
              node.operation->queue(node, pass, run);
            }};
  if (pass.terms.residual) task.reads.push_back(*pass.terms.residual);
  return task;
}

/// Rows that no features decide come first, so that bad coordinates are refused before any work.
void list_forward_tasks(Program& program, const std::vector<Pass>& passes) {
  const Graph& graph = program.graph;
  const auto add_rows = [&](int index, bool follows_features) {
    const Node& node = graph.nodes[index];
    if (node.has_capacity() && node.follows_features == follows_features)
      program.tasks.push_back(task_of_rows(index, graph));
  };
  for (int index = 1; index < std::ssize(graph.nodes); ++index) add_rows(index, false);
  program.map_tasks = program.tasks.size();
  program.tasks.push_back({{}, {}, [](Run& run) { run.cast_weights(); }});
  auto pass = passes.begin();
  for (int index = 1; index < std::ssize(graph.nodes); ++index) {
    add_rows(index, true);
    for (; pass != passes.end() && pass->result == index; ++pass)
      program.tasks.push_back(task_of(*pass, graph));
  }
  if (!graph.counted.empty())
    program.tasks.push_back({{}, {}, [](Run& run) { run.kept<PairCounts>(0).emplace(run); }});
}

void add_gradient_slot(const ConstTensorView& tensor, Gradients& gradients) {
  constexpr std::int64_t kAlignment = 8;  // In elements, so that a slot can be written by packs.
  std::vector<GradientVector>& vectors = gradients.vectors;
  const auto at =
      std::ranges::find(vectors, tensor.dtype, &GradientVector::dtype) - vectors.begin();
  if (at == std::ssize(vectors)) vectors.push_back({tensor.dtype});
  gradients.slots.push_back(
      {packed_like(tensor, tensor.dtype), static_cast<int>(at), vectors[at].size});
  std::int64_t elements = 1;
  for (int axis = 0; axis < tensor.rank; ++axis) elements *= tensor.shape[axis];
  vectors[at].size += round_up(elements, kAlignment);
}

void compile(Program& program) {
  const std::vector<Pass> fused = fuse(program);
  const std::vector<Pass> passes = place_values(program, fused);
  program.graph.info.passes = static_cast<int>(passes.size());
  list_forward_tasks(program, passes);
  Backward(program, fused).derive();
  plan_memory(program);
}

}  // namespace

Program load_program(std::string_view bytes, const ModelOptions& options) {
  const Safetensors file = parse_safetensors(bytes, require_known_format);
  GraphSource source{
      .json = file.metadata.at("voxact.graph"), .shapes = {}, .dtype = options.dtype};
  for (const auto& [name, tensor] : file.tensors) source.shapes[name] = tensor.shape;
  Program program;
  program.graph = read_graph(source);

  ModelInfo& info = program.graph.info;
  info.format_version =
      static_cast<int>(parse_count(file.metadata.at("voxact.version")).value_or(0));
  info.metadata = file.metadata;
  std::set<std::string_view> used;
  for (const TensorUse& use : program.graph.tensors) used.insert(use.name);
  for (const auto& [name, tensor] : file.tensors) {
    if (!used.contains(name)) refuse("no node uses its tensor ", shown(name));
    info.parameters += tensor.elements();
  }
  require_intact(file, info.format_version);

  const auto backend = make_backend({}, "loading a model");
  for (const auto& [name, dtype] : program.graph.tensors) {
    program.tensors.push_back(
        converted(file.tensors.at(name), dtype.value_or(DType::kFloat64), *backend));
  }
  compile(program);
  return program;
}

Program live_program(std::string_view json, std::span<const TensorView> tensors) {
  GraphSource source{.json = json, .shapes = {}, .is_live = true};
  for (const TensorView& view : tensors) {
    source.shapes.emplace(std::to_string(source.shapes.size()),
                          std::vector(view.shape.begin(), view.shape.begin() + view.rank));
  }
  Program program;
  program.graph = read_graph(source);
  for (const TensorUse& use : program.graph.tensors)
    program.tensors.push_back({{}, tensors[std::stoul(use.name)]});
  if (program.graph.gradients) {
    for (const std::string& name : program.graph.gradients->tensors)
      add_gradient_slot(tensors[std::stoul(name)], program.gradients);
  }
  compile(program);
  return program;
}

}  // namespace voxact::detail
