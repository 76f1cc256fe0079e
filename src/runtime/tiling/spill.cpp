#include "runtime/tiling/spill.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <utility>

#include "core/checks.h"

namespace voxact::detail {
namespace {

constexpr std::int64_t kBlockBytes = 1 << 15;

[[noreturn]] void fail(const char* verb, std::error_code cause = {errno, std::generic_category()}) {
  throw Error(text("cannot ", verb, " the temporary file that holds the scene's tiles: ",
                   cause.message(), "; set TMPDIR to a folder with room for them"));
}

int unnamed_file() {
  std::error_code no_folder;
  std::string name = std::filesystem::temp_directory_path(no_folder) / "voxact-XXXXXX";
  if (no_folder) fail("create", no_folder);
  const int file = mkostemp(name.data(), O_CLOEXEC);
  if (file < 0) fail("create");
  unlink(name.c_str());
  return file;
}

/// Calls `pread` or `pwrite` until all of `bytes` have passed.
template <class Byte, class Call>
void transfer(const char* verb, Call call, int file, std::span<Byte> bytes, std::int64_t offset) {
  while (!bytes.empty()) {
    const ssize_t done = call(file, bytes.data(), bytes.size(), offset);
    if (done < 0 && errno == EINTR) continue;
    if (done < 0) fail(verb);
    if (done == 0) fail(verb, std::make_error_code(std::errc::io_error));
    bytes = bytes.subspan(done);
    offset += done;
  }
}

}  // namespace

class Spill::Chunk {
 public:
  Chunk(Spill& spill, std::span<const double> values)
      : spill_(spill), bytes_(static_cast<std::int64_t>(values.size_bytes())) {
    if (spill.resident_ + bytes_ > spill.quota_) {
      first_block_ = spill.write(std::as_bytes(values));
    } else {
      held_.assign(values.begin(), values.end());
      spill.resident_ += bytes_;
    }
  }

  Chunk(const Chunk&) = delete;
  Chunk& operator=(const Chunk&) = delete;

  ~Chunk() {
    if (held_.empty()) {
      spill_.release(first_block_);
    } else {
      spill_.resident_ -= bytes_;
    }
  }

  std::span<const double> values(std::vector<double>& room) const {
    if (!held_.empty()) return held_;
    room.resize(bytes_ / sizeof(double));
    spill_.read(first_block_, std::as_writable_bytes(std::span(room)));
    return room;
  }

 private:
  Spill& spill_;
  std::int64_t bytes_;
  std::int64_t first_block_ = kNoBlock;
  std::vector<double> held_;
};

Spill::~Spill() {
  if (file_ >= 0) close(file_);
}

std::int64_t Spill::write(std::span<const std::byte> bytes) {
  if (file_ < 0) file_ = unnamed_file();
  const std::int64_t first = first_free_ == kNoBlock ? std::ssize(next_) : first_free_;
  for (std::int64_t last = kNoBlock; !bytes.empty();) {
    if (first_free_ == kNoBlock) {
      next_.push_back(kNoBlock);
      first_free_ = std::ssize(next_) - 1;
    }
    const std::int64_t block = first_free_;
    first_free_ = std::exchange(next_[block], kNoBlock);
    if (last != kNoBlock) next_[last] = block;
    last = block;
    const std::int64_t size = std::min(std::ssize(bytes), kBlockBytes);
    transfer("write", pwrite, file_, bytes.first(size), block * kBlockBytes);
    bytes = bytes.subspan(size);
  }
  return first;
}

void Spill::read(std::int64_t first, std::span<std::byte> bytes) const {
  for (std::int64_t block = first; !bytes.empty(); block = next_[block]) {
    const std::int64_t size = std::min(std::ssize(bytes), kBlockBytes);
    transfer("read", pread, file_, bytes.first(size), block * kBlockBytes);
    bytes = bytes.subspan(size);
  }
}

void Spill::release(std::int64_t first) {
  std::int64_t last = first;
  while (next_[last] != kNoBlock) last = next_[last];
  next_[last] = std::exchange(first_free_, first);
}

void Shelf::append(std::span<const double> records) {
  if (records.empty()) return;
  chunks_.push_back(std::make_shared<const Spill::Chunk>(*spill_, records));
  values_ += std::ssize(records);
}

void Shelf::read(const Visitor& visit) const {
  std::vector<double> room;
  for (const auto& chunk : chunks_) visit(chunk->values(room));
}

void Shelf::drain(const Visitor& visit) {
  std::vector<double> room;
  values_ = 0;
  for (auto& chunk : std::exchange(chunks_, {})) {
    visit(chunk->values(room));
    chunk = nullptr;
  }
}

}  // namespace voxact::detail
