// Writes model files by hand.
#pragma once

#include <string>
#include <vector>

#include "voxact/model.h"

namespace voxact::test {

class ModelFile {
 public:
  /// Returns the node's index. `attributes` is JSON, with ' for each quote.
  int add(const std::string& op, const std::vector<int>& inputs = {},
          const std::string& attributes = "");
  /// Returns an attribute that names it. With no values, they are between -0.5 and 0.5.
  std::string tensor(const std::string& key, const std::vector<int>& shape,
                     std::vector<float> values = {});
  /// An attribute.
  static std::string kernel(int size, int stride = 1, bool transposed = false,
                            bool generative = false);

  /// `settings` is the rest of the graph's JSON.
  [[nodiscard]] std::string bytes(const std::string& settings,
                                  const std::vector<int>& outputs) const;

 private:
  int count_ = 0;
  std::string nodes_;
  std::string tensors_;
  std::vector<float> values_;
};

Model load_model(const std::string& bytes, const ModelOptions& options = {});

/// Two axes and eight channels, through every kind of node, to outputs on every kind of rows.
std::string model_of_everything();

}  // namespace voxact::test
