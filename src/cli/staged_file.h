#pragma once

#include <filesystem>
#include <string_view>

namespace voxact::cli {

/// Bytes that are on the disk beside `target`, and replace it only on `commit`.
class StagedFile {
 public:
  StagedFile(const std::filesystem::path& target, std::string_view bytes);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  void commit();

 private:
  [[noreturn]] void fail(int code) const;

  std::filesystem::path target_;
  std::filesystem::path staged_;
};

}  // namespace voxact::cli
