#include "io/laszip_streams.h"

#include <algorithm>
#include <utility>

namespace voxact::detail {

std::string JoinedInput::peek(std::int64_t at, std::int64_t count) const {
  for (const Bytes& part : parts_) {
    if (at >= 0 && at < part.size()) return part.read(at, count);
    at -= part.size();
  }
  return "";
}

JoinedInput::int_type JoinedInput::underflow() {
  buffered_from_ = place();
  buffer_.clear();
  try {
    buffer_ = peek(buffered_from_, 1 << 16);
  } catch (...) {
    failure = std::current_exception();
  }
  setg(buffer_.data(), buffer_.data(), buffer_.data() + buffer_.size());
  ran_out = ran_out || buffer_.empty();
  return buffer_.empty() ? traits_type::eof() : traits_type::to_int_type(buffer_[0]);
}

std::streamsize JoinedInput::xsgetn(char* to, std::streamsize count) {
  took_block = true;
  return std::streambuf::xsgetn(to, count);
}

JoinedInput::pos_type JoinedInput::seekoff(off_type offset, std::ios::seekdir from,
                                           std::ios::openmode mode) {
  if (from == std::ios::cur)
    return offset == 0 ? pos_type(place()) : seekpos(place() + offset, mode);
  if (from == std::ios::end) {
    for (const Bytes& part : parts_) offset += part.size();
  }
  return seekpos(offset, mode);
}

JoinedInput::pos_type JoinedInput::seekpos(pos_type at, std::ios::openmode /*mode*/) {
  buffered_from_ = at;
  setg(nullptr, nullptr, nullptr);
  return at;
}

SinkOutput::SinkOutput(std::int64_t start, LazEncoder::Sink sink)
    : sink_(std::move(sink)), buffered_from_(start), end_(start) {
  setp(buffer_.data(), buffer_.data() + buffer_.size());
}

void SinkOutput::drain() {
  try {
    if (!failure) sink_(buffered_from_, {pbase(), pptr()});
  } catch (...) {
    failure = std::current_exception();
  }
  buffered_from_ += pptr() - pbase();
  end_ = std::max(end_, buffered_from_);
  setp(pbase(), epptr());
}

SinkOutput::int_type SinkOutput::overflow(int_type byte) {
  drain();
  return byte == traits_type::eof() ? 0 : sputc(traits_type::to_char_type(byte));
}

SinkOutput::pos_type SinkOutput::seekoff(off_type offset, std::ios::seekdir from,
                                         std::ios::openmode mode) {
  drain();
  const std::int64_t base = from == std::ios::beg   ? 0
                            : from == std::ios::end ? end_
                                                    : buffered_from_;
  return seekpos(base + offset, mode);
}

SinkOutput::pos_type SinkOutput::seekpos(pos_type at, std::ios::openmode /*mode*/) {
  drain();
  buffered_from_ = at;
  return at;
}

}  // namespace voxact::detail
