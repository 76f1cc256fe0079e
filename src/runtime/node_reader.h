// Reads a graph's nodes in turn. An operation takes its attributes from here, and says what it
// makes.
#pragma once

#include <array>
#include <limits>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "maps/window.h"
#include "runtime/graph.h"
#include "runtime/json.h"

namespace voxact::detail {

inline constexpr int kMostInt = std::numeric_limits<int>::max();

class NodeReader {
 public:
  NodeReader(const GraphSource& source, Graph& graph) : source_(source), graph_(graph) {}

  /// Adds the next node of the source.
  void read(const Json& entry);
  /// The graph's index for each node that was read.
  [[nodiscard]] const std::vector<int>& indices() const { return indices_; }

  [[nodiscard]] const Json& entry() const { return *entry_; }
  [[nodiscard]] const Graph& graph() const { return graph_; }
  /// Its name, inputs and dtype are set.
  [[nodiscard]] Node& node() { return node_; }
  /// The reference lasts until `expect` or `samples` is called.
  [[nodiscard]] const Node& input(std::size_t at) const { return graph_.nodes[node_.inputs[at]]; }

  /// A letter for each input: f for features, which are cast to the node's dtype; x for features in
  /// any dtype; r for any rows; and s for sites, which are rows on a grid.
  void expect(std::string_view kinds);

  /// The node makes rows of its own.
  void make_rows(std::vector<int> stride);
  /// The node makes features on the rows of the node `coordinates`.
  void make_features(int coordinates, std::int64_t channels);
  /// The same on the rows of its inputs, which must all be features on the same rows.
  void make_features_by_row(std::int64_t channels);
  /// Fails unless its input 0 lies on its input 1.
  void require_on_its_rows() const;

  [[nodiscard]] std::vector<int> per_axis(const std::string& key, int axes) const;
  /// Sets the node's kernel, for rows of `stride`.
  Window kernel(const std::vector<int>& stride);
  /// `count` is at most 3. The rest are 0.
  [[nodiscard]] std::array<double, 3> parameters(int count) const;

  struct Tensor {
    int index;
    std::vector<std::int64_t> shape;
  };

  /// In any floating dtype. A length of 0 in `shape` stands for any count of channels.
  Tensor tensor(const std::string& key, const std::vector<std::int64_t>& shape);
  /// The same, in the node's dtype.
  Tensor weight(const std::string& key, const std::vector<std::int64_t>& shape);

  /// The node `samples`, which is added if the graph has none.
  int samples();

 private:
  /// Until `finish`, it stands for the node's own index.
  static constexpr int kItself = -1;

  /// Reads a node that the source does not list, while another is being read.
  int insert(std::string_view name, std::vector<int> inputs, DType dtype);
  int finish(std::string_view name, std::vector<int> inputs, DType dtype);
  [[nodiscard]] DType dtype_of(const Json& entry) const;
  Tensor use(const std::string& key, const std::vector<std::int64_t>& shape,
             std::optional<DType> dtype);

  const GraphSource& source_;
  Graph& graph_;
  const Json* entry_ = nullptr;
  Node node_;
  std::vector<int> indices_;
  std::map<std::pair<int, DType>, int> casts_;
  std::map<std::pair<std::string, std::optional<DType>>, int> uses_;
};

}  // namespace voxact::detail
