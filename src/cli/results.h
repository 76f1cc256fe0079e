#pragma once

#include <optional>
#include <span>

#include "cli/jobs.h"
#include "cli/preview.h"
#include "cli/progress_bar.h"
#include "voxact/cloud_output.h"

namespace voxact::cli {

/// The files of one job while they are written. An error or a signal leaves none of them.
class Results {
 public:
  Results(const Job& job, CloudReader& cloud, const ModelInfo& model, const WriteOptions& options,
          ProgressBar& bar);

  /// For `Session::label`. They refer to this.
  [[nodiscard]] PointSinks sinks();
  /// No file is replaced until all are complete.
  void commit(bool force);
  /// "(1 with no label)", or nothing.
  [[nodiscard]] std::string unlabelled() const;
  /// The files, in words.
  [[nodiscard]] std::string names() const;

 private:
  void add_labels(std::span<const std::int32_t> labels);

  const Job& job_;
  CloudReader& cloud_;
  const ModelInfo& model_;
  std::optional<LabelWriter> labels_;
  std::optional<ScoreWriter> scores_;
  std::optional<Preview> preview_;
  ProgressBar& bar_;
  std::int64_t labels_seen_ = 0;
  std::int64_t unlabelled_ = 0;
  std::int64_t scored_ = 0;
};

}  // namespace voxact::cli
