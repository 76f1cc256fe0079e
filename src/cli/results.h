#pragma once

#include <optional>
#include <span>

#include "cli/jobs.h"
#include "cli/preview.h"
#include "voxact/cloud_output.h"

namespace voxact::cli {

/// The files of one job while they are written. An error or a signal leaves none of them.
class Results {
 public:
  Results(const Job& job, CloudReader& cloud, const ModelInfo& model, const WriteOptions& options);

  /// The labels of the next points.
  void add(std::span<const std::int32_t> labels);
  /// No file is replaced until all are complete.
  void commit(bool force);
  /// "(1 with no label)", or nothing.
  [[nodiscard]] std::string unlabelled() const;
  /// The files, in words.
  [[nodiscard]] std::string names() const;

 private:
  const Job& job_;
  CloudReader& cloud_;
  const ModelInfo& model_;
  std::optional<LabelWriter> labels_;
  std::optional<Preview> preview_;
  std::int64_t unlabelled_ = 0;
};

}  // namespace voxact::cli
