#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

namespace voxact::cli {

/// One line on standard error, if that is a terminal. It is erased at the end.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  /// `stage` is static text, such as "labelling". The time left is estimated within a stage.
  void show(std::string_view stage, std::int64_t done, std::int64_t total);

 private:
  bool on_a_terminal_;
  std::string_view stage_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace voxact::cli
