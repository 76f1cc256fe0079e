#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "io/descriptor.h"
#include "voxact/export.h"

namespace voxact::detail {

/// Where writing to `file` leads: through every symbolic link, even one to a file not yet made.
VOXACT_API std::filesystem::path destination_of(std::filesystem::path file);

/// A hidden file beside `target`, which replaces it only on `commit` and is otherwise removed.
class VOXACT_API StagedFile {
 public:
  explicit StagedFile(const std::filesystem::path& target);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  [[nodiscard]] const std::filesystem::path& path() const { return staged_; }
  [[nodiscard]] std::int64_t size() const { return size_; }

  void write_at(std::int64_t at, std::string_view bytes);
  void append(std::string_view bytes) { write_at(size_, bytes); }
  /// Takes the permissions of the target, and waits for the disk.
  void sync();
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path target_;
  std::filesystem::path staged_;
  Descriptor file_;
  std::int64_t size_ = 0;
};

}  // namespace voxact::detail
