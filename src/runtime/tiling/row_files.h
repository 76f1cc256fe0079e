// Files of float64 rows, which carry points and results between the steps of a survey.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <vector>

#include "runtime/tiling/spill.h"

namespace voxact::detail {

/// Adds rows to any number of files in a folder, which are named by numbers.
class RowFiles {
 public:
  explicit RowFiles(std::filesystem::path folder) : folder_(std::move(folder)) {}

  void append(std::int64_t file, std::span<const double> rows);
  /// Writes what it holds. Call it after the last rows.
  void flush();

 private:
  std::filesystem::path folder_;
  std::map<std::int64_t, std::vector<double>> waiting_;
  std::size_t bytes_ = 0;
};

/// Visits a file's rows, some at a time.
void read_rows(const std::filesystem::path& file, int width, const Shelf::Visitor& visit);

}  // namespace voxact::detail
