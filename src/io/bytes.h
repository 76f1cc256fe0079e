// A file that is read in parts.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace voxact::detail {

/// How much of a file is worked on at once.
inline constexpr std::int64_t kBlockBytes = 4 << 20;

/// A stretch of a file or of memory. It is cheap to copy, and keeps its file open.
class Bytes {
 public:
  static constexpr std::int64_t kAll = std::numeric_limits<std::int64_t>::max();

  explicit Bytes(std::string held = "");
  /// A pipe is copied to a temporary file with no name.
  static Bytes of_file(const std::filesystem::path& path);

  [[nodiscard]] std::int64_t size() const { return size_; }
  /// How much memory it keeps in use.
  [[nodiscard]] std::int64_t held() const;

  /// Both stop at the end. `read` refuses a file that has changed since it was opened.
  [[nodiscard]] Bytes part(std::int64_t first, std::int64_t count = kAll) const;
  [[nodiscard]] std::string read(std::int64_t first = 0, std::int64_t count = kAll) const;

 private:
  struct Store;

  std::shared_ptr<Store> store_;
  std::int64_t first_ = 0;
  std::int64_t size_;
};

/// Takes small pieces from the front of `Bytes`, through a buffer.
class Cursor {
 public:
  explicit Cursor(Bytes bytes) : bytes_(std::move(bytes)) {}

  [[nodiscard]] std::int64_t left() const { return bytes_.size() - place_; }
  [[nodiscard]] Bytes rest() const { return bytes_.part(place_); }

  /// For both, `count` must be at most `left()`. A piece is valid until the next is taken.
  std::string_view take(std::int64_t count);
  void skip(std::int64_t count) { place_ += count; }

 private:
  Bytes bytes_;
  std::int64_t place_ = 0;
  std::string buffer_;
  std::int64_t buffered_from_ = 0;
};

}  // namespace voxact::detail
