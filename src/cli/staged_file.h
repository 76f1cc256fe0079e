#pragma once

#include <filesystem>
#include <string_view>

#include "cli/signals.h"

namespace voxact::cli {

/// Where writing to `file` leads: through every symbolic link, even one to a file not yet made.
std::filesystem::path destination_of(std::filesystem::path file);

/// Bytes that are on the disk beside `target`, and replace it only on `commit`. They take its
/// permissions, and are removed after an error or a signal.
class StagedFile {
 public:
  StagedFile(const std::filesystem::path& target, std::string_view bytes);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  void commit();

 private:
  void fill(int descriptor, std::string_view bytes) const;
  [[noreturn]] void fail(int code) const;

  SignalDelay delay_;
  std::filesystem::path target_;
  std::filesystem::path staged_;
};

}  // namespace voxact::cli
