// The streams that LASzip reads and writes. It swallows exceptions, so each stream keeps its own.
#pragma once

#include <cstdint>
#include <exception>
#include <streambuf>
#include <string>
#include <vector>

#include "io/laszip.h"

namespace voxact::detail {

/// Parts that lie end to end, as one file.
class JoinedInput final : public std::streambuf {
 public:
  explicit JoinedInput(std::vector<Bytes> parts) : parts_(std::move(parts)) {}

  [[nodiscard]] std::int64_t place() const { return buffered_from_ + (gptr() - eback()); }
  /// Up to `count` bytes from byte `at`, within one part.
  [[nodiscard]] std::string peek(std::int64_t at, std::int64_t count) const;

  /// Whether a block was read, and not just single bytes, since this was last cleared.
  bool took_block = false;
  bool ran_out = false;
  std::exception_ptr failure;

 private:
  int_type underflow() override;
  std::streamsize xsgetn(char* to, std::streamsize count) override;
  pos_type seekoff(off_type offset, std::ios::seekdir from, std::ios::openmode mode) override;
  pos_type seekpos(pos_type at, std::ios::openmode mode) override;

  std::vector<Bytes> parts_;
  std::string buffer_;
  std::int64_t buffered_from_ = 0;
};

/// Hands its bytes to a sink, and drops them once that has failed.
class SinkOutput final : public std::streambuf {
 public:
  SinkOutput(std::int64_t start, LazEncoder::Sink sink);

  void drain();

  std::exception_ptr failure;

 private:
  int_type overflow(int_type byte) override;
  pos_type seekoff(off_type offset, std::ios::seekdir from, std::ios::openmode mode) override;
  pos_type seekpos(pos_type at, std::ios::openmode mode) override;

  LazEncoder::Sink sink_;
  std::string buffer_ = std::string(1 << 16, '\0');
  std::int64_t buffered_from_;
  std::int64_t end_;
};

}  // namespace voxact::detail
