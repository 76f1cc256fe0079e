#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/output_file.h"

namespace voxact::detail {

/// An NPY matrix whose rows come in any order.
class ScoreFile final : public OutputFile {
 public:
  ScoreFile(const std::filesystem::path& path, std::int64_t points, int channels, DType dtype);

  void write(std::span<const std::int64_t> points, const ConstTensorView& scores);
  void complete() override;

 private:
  /// Returns room for the row of `point`. Rows that follow each other are written together.
  char* row_of(std::int64_t point);
  void flush();

  Scalar type_;
  std::int64_t channels_;
  std::int64_t start_ = 0;
  std::vector<bool> written_;
  std::string pending_;
  std::int64_t pending_at_ = 0;
};

}  // namespace voxact::detail
