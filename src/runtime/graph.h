// A model as its file lists it. docs/model-format.md describes each operation.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/functions.h"
#include "runtime/safetensors.h"
#include "voxact/kernel_shape.h"
#include "voxact/model.h"
#include "voxact/relations.h"

namespace voxact::detail {

/// Those before kInput make rows, and the others features.
enum class Op : std::uint8_t {
  kPoints,
  kVoxelize,
  kCorners,
  kSamples,
  kAfter,
  kCrop,
  kRescale,
  kAllRows,
  kInput,
  kConv,
  kPool,
  kGather,
  kScatter,
  kLinear,
  kInstanceNorm,
  kAffine,
  kRelu,
  kCat,
  kColumns,
  kFunction,
};

/// Which of a row's points count. The first three are the engine's own reductions.
enum class Combine : std::uint8_t { kSum, kMean, kMax, kFirst, kLast };

/// A value and how it is made. Nodes name each other by index, and only earlier ones.
struct Node {
  Op op = Op::kPoints;
  std::vector<int> inputs;

  KernelShape kernel;
  Match match = Match::kCell;
  Combine combine = Combine::kSum;
  const RowFunction* function = nullptr;
  Parameters parameters = {};
  int groups = 1;
  bool along_links = false;  ///< For a pool: whether its window is too large for a kernel map.
  int first_column = 0;
  std::vector<int> size;                 ///< Of the box that rows are cropped or held to, in cells.
  const StoredTensor* weight = nullptr;  ///< It is also an affine node's scale.
  const StoredTensor* bias = nullptr;

  /// The node whose rows it has: itself, but for features and for rows that keep another's order.
  int rows = 0;
  int channels = 0;
  std::vector<int> stride;  ///< Empty for the points.
  bool rescaled = false;    ///< Whether its coordinates are no longer in the input's units.
  int coordinates = 0;      ///< For features: the node that says where they lie.

  [[nodiscard]] bool is_features() const { return op >= Op::kInput; }
  /// Whether it makes rows or links, for which a capture needs a capacity.
  [[nodiscard]] bool has_capacity() const { return !is_features() || along_links; }
};

struct Graph {
  ModelInfo info;
  std::vector<Node> nodes;
  std::vector<int> outputs;
};

inline constexpr int kFormatVersion = 2;

/// Refuses metadata that is not a model's, or is a newer one's.
void require_known_format(const std::map<std::string, std::string>& metadata);

/// Refuses a graph that could not run. The result points to the tensors of `file`.
Graph read_graph(const Safetensors& file);

}  // namespace voxact::detail
