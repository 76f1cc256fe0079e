#include "io/bytes.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>

#include "io/descriptor.h"
#include "io/file.h"

namespace voxact::detail {
namespace {

struct stat status_of(const Descriptor& file) {
  struct stat status = {};
  if (fstat(file.number(), &status) != 0) refuse(last_error());
  return status;
}

Descriptor copy_of(const Descriptor& pipe) {
  const auto fail = [](const std::string& cause) {
    throw Error("cannot copy a pipe to a temporary file: " + cause +
                "; set TMPDIR to a folder with room for the cloud");
  };
  std::error_code error;
  std::string name = std::filesystem::temp_directory_path(error) / "voxact-XXXXXX";
  if (error) fail(error.message());
  Descriptor copy(mkostemp(name.data(), O_CLOEXEC));
  if (!copy.is_open() || unlink(name.c_str()) != 0) fail(last_error());
  std::string block(1 << 16, '\0');
  for (off_t size = 0;;) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(pipe.number(), block.data(), block.size()));
    if (count < 0) refuse(last_error());
    if (count == 0) return copy;
    if (!copy.write_at(size, std::string_view(block).substr(0, count))) fail(last_error());
    size += count;
  }
}

}  // namespace

struct Bytes::Store {
  std::string held;
  Descriptor file = Descriptor();
  struct stat opened = {};
};

Bytes::Bytes(std::string held)
    : store_(std::make_shared<Store>(std::move(held))), size_(std::ssize(store_->held)) {}

Bytes Bytes::of_file(const std::filesystem::path& path) {
  // Standard input may be a socket, which cannot be opened by its name.
  Descriptor file(path == "/dev/stdin" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                       : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.is_open()) refuse(last_error());
  const mode_t mode = status_of(file).st_mode;
  if (S_ISCHR(mode) || S_ISBLK(mode)) refuse("it is a terminal or a device, not a file or a pipe");
  Bytes bytes;
  bytes.store_->file = S_ISREG(mode) ? std::move(file) : copy_of(file);
  bytes.store_->opened = status_of(bytes.store_->file);
  bytes.size_ = bytes.store_->opened.st_size;
  return bytes;
}

std::int64_t Bytes::held() const { return std::ssize(store_->held); }

Bytes Bytes::part(std::int64_t first, std::int64_t count) const {
  first = std::min(first, size_);
  Bytes part = *this;
  part.first_ += first;
  part.size_ = std::min(count, size_ - first);
  return part;
}

std::string Bytes::read(std::int64_t first, std::int64_t count) const {
  const Bytes wanted = part(first, count);
  if (!store_->file.is_open()) return store_->held.substr(wanted.first_, wanted.size_);
  std::string bytes(wanted.size_, '\0');
  std::int64_t filled = 0;
  for (ssize_t more = 1; more > 0 && filled < wanted.size_; filled += more) {
    more = TEMP_FAILURE_RETRY(pread(store_->file.number(), &bytes[filled], wanted.size_ - filled,
                                    wanted.first_ + filled));
    if (more < 0) refuse(last_error());
  }
  const struct stat now = status_of(store_->file);
  const struct stat& then = store_->opened;
  if (filled < wanted.size_ || now.st_size != then.st_size ||
      now.st_mtim.tv_sec != then.st_mtim.tv_sec || now.st_mtim.tv_nsec != then.st_mtim.tv_nsec) {
    refuse("it changed while it was being read");
  }
  return bytes;
}

std::string_view Cursor::take(std::int64_t count) {
  if (place_ + count > buffered_from_ + std::ssize(buffer_)) {
    buffer_ = bytes_.read(place_, std::max<std::int64_t>(count, 1 << 16));
    buffered_from_ = place_;
  }
  place_ += count;
  return std::string_view(buffer_).substr(place_ - count - buffered_from_, count);
}

}  // namespace voxact::detail
