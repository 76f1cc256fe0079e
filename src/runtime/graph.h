// A model as its file lists it. docs/model-format.md describes each operation.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "voxact/kernel_shape.h"
#include "voxact/model.h"
#include "voxact/relations.h"

namespace voxact::detail {

class Json;
class Operation;

/// Which of a row's points count. The first three are the engine's own reductions.
enum class Combine : std::uint8_t { kSum, kMean, kMax, kFirst, kLast };

/// What an epilogue does: activation((x - mean) / deviation * scale + bias + residual). The vectors
/// are indices of the graph's tensors.
struct Terms {
  std::optional<int> mean = std::nullopt;
  std::optional<int> variance = std::nullopt;
  std::optional<int> scale = std::nullopt;
  std::optional<int> bias = std::nullopt;
  double epsilon = 0;

  /// The moments are those of x. Then `mean` and `variance` are the running ones, which it moves.
  bool measures = false;
  std::optional<double> momentum = std::nullopt;  ///< Absent: a cumulative average.
  std::optional<int> batches = std::nullopt;

  std::optional<int> residual = std::nullopt;  ///< A node.
  std::optional<double> slope = std::nullopt;  ///< Of a ReLU.

  [[nodiscard]] bool has_moments() const { return measures || mean.has_value(); }
  [[nodiscard]] bool has_vectors() const { return has_moments() || scale || bias; }
};

/// Rows, or features on rows. Nodes name each other by index, and only earlier ones.
struct Node {
  std::string_view name;
  std::shared_ptr<const Operation> operation;
  std::vector<int> inputs;
  std::vector<int> tensors;  ///< All that it reads.

  KernelShape kernel;
  Match match = Match::kCell;
  std::vector<int> size;  ///< Of the box that rows are cropped or held to, in cells.
  /// For a node that is only a part of an epilogue, which the fuser joins to the pass before it.
  std::optional<Terms> terms;
  /// For a node that is some columns of its input, where they lie.
  std::optional<int> first_column;
  bool along_links = false;  ///< For a pool: whether its window is too large for a kernel map.
  bool reads_only_batches = false;  ///< Of the points' coordinates, if they are among its inputs.
  bool writes_any_dtype = false;    ///< Whether its pass can round its result to a narrower one.
  bool by_row = false;              ///< Each row depends only on the same row of the inputs.

  /// The node whose rows it has: itself, but for features and for rows that keep another's order.
  int rows = 0;
  std::vector<int> stride;  ///< Empty for the points.
  bool rescaled = false;    ///< Whether its coordinates are no longer in the input's units.
  /// For rows that depend only on the number of samples. A capture does not build them again.
  bool constant = false;
  bool follows_features = false;  ///< For rows: whether any features decide them.

  int channels = 0;  ///< 0 for rows.
  DType dtype = DType::kFloat32;
  int coordinates = 0;  ///< For features: the node that says where they lie.
  /// If not empty, it is no matrix on its rows, but a dense tensor of this shape for each sample.
  /// Only the caller reads it.
  std::vector<std::int64_t> shape;
  std::optional<int> samples;  ///< Of that, or of constant rows. Absent: as many as the run has.
  bool varies = false;         ///< Whether it depends on something whose gradient is wanted.

  [[nodiscard]] bool is(std::string_view other) const { return name == other; }
  [[nodiscard]] bool is_features() const { return channels > 0; }
  /// Whether it makes rows or links, for which a capture needs a capacity.
  [[nodiscard]] bool has_capacity() const { return !is_features() || along_links; }
};

/// A tensor as nodes read it.
struct TensorUse {
  std::string name;
  std::optional<DType> dtype;  ///< Absent: any will do.
};

/// What a backward pass starts from and ends in.
struct WantedGradients {
  std::vector<int> outputs;  ///< Positions among the graph's.
  std::vector<std::string> tensors;
  bool input = false;
};

struct Graph {
  ModelInfo info;
  std::vector<Node> nodes;
  std::vector<int> outputs;
  std::vector<TensorUse> tensors;
  /// Whether its tensors are the caller's, which may change between runs.
  bool is_live = false;
  std::optional<WantedGradients> gradients;
  std::vector<int> counted;  ///< The nodes whose rows and pairs the caller of a live graph wants.
  std::optional<DType> input_dtype;  ///< Absent if no node reads the input's features.
  std::optional<int> samples;        ///< The node with those of the points.

  [[nodiscard]] std::vector<int> nodes_of_rows() const;
  [[nodiscard]] bool wants_gradient_of(int tensor) const;
  /// Whether a run must know its number of samples.
  [[nodiscard]] bool counts_samples() const;
  /// Whether any node takes the points' coordinates for more than their batch index.
  [[nodiscard]] bool reads_places() const;
};

inline constexpr int kFormatVersion = 3;

/// Refuses metadata that is not a model's, or is a newer one's.
void require_known_format(const std::map<std::string, std::string>& metadata);

struct GraphSource {
  std::string_view json;
  std::map<std::string, std::vector<std::int64_t>> shapes;  ///< Of the tensors that it may name.
  bool is_live = false;
  std::optional<DType> dtype = std::nullopt;  ///< To run in, in place of its own.
};

/// Refuses a graph that could not run. The result has more nodes than the source where features
/// must change their dtype.
Graph read_graph(const GraphSource& source);

/// Fills in what labelling a cloud needs.
void read_cloud_settings(const Json& root, ModelInfo& info);

}  // namespace voxact::detail
