#pragma once

#include <unistd.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace voxact::detail {

/// What the last system call that failed had to say.
inline std::string last_error() { return std::generic_category().message(errno); }

/// Owns an open file, or -1 from a call that failed to open one.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (is_open()) close(number_);
  }

  [[nodiscard]] bool is_open() const { return number_ >= 0; }
  [[nodiscard]] int number() const { return number_; }

  /// Whether all of `bytes` were written.
  [[nodiscard]] bool write_at(off_t at, std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = TEMP_FAILURE_RETRY(pwrite(number_, bytes.data(), bytes.size(), at));
      if (count < 0) return false;
      bytes.remove_prefix(count);
      at += count;
    }
    return true;
  }

 private:
  int number_;
};

}  // namespace voxact::detail
