#include "cli/staged_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "voxact/error.h"

namespace voxact::cli {

namespace fs = std::filesystem;

namespace {

bool take_permissions(int descriptor, const struct stat& old) {
  const bool same_group = fchown(descriptor, old.st_uid, old.st_gid) == 0 ||
                          fchown(descriptor, geteuid(), old.st_gid) == 0;
  // What the old group could do is not for another group.
  return fchmod(descriptor, old.st_mode & (same_group ? 0777 : 0707)) == 0;
}

}  // namespace

fs::path destination_of(fs::path file) {
  // A loop of links is an error here.
  while (fs::is_symlink(file = fs::weakly_canonical(fs::absolute(file))))
    file = file.parent_path() / fs::read_symlink(file);
  return file;
}

StagedFile::StagedFile(const fs::path& target, std::string_view bytes)
    : target_(destination_of(target)),
      staged_(target_.parent_path() / ('.' + std::to_string(std::random_device()()) + ".partial")) {
  struct stat old = {};
  const bool replaces = stat(target_.c_str(), &old) == 0;
  const int descriptor =
      open(staged_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? 0600 : 0666);
  if (descriptor < 0) fail(errno);
  try {
    fill(descriptor, bytes);
    if ((replaces && !take_permissions(descriptor, old)) || fsync(descriptor) != 0) fail(errno);
    SignalDelay::stop_if_signalled();
  } catch (...) {
    close(descriptor);
    std::remove(staged_.c_str());
    throw;
  }
  close(descriptor);
}

StagedFile::~StagedFile() { std::remove(staged_.c_str()); }

void StagedFile::fill(int descriptor, std::string_view bytes) const {
  constexpr std::size_t kBlock = 4 << 20;
  while (!bytes.empty()) {
    SignalDelay::stop_if_signalled();
    const ssize_t count = write(descriptor, bytes.data(), std::min(bytes.size(), kBlock));
    if (count < 0) fail(errno);
    bytes.remove_prefix(count);
  }
}

void StagedFile::commit() {
  if (std::rename(staged_.c_str(), target_.c_str()) != 0) fail(errno);
}

void StagedFile::fail(int code) const {
  throw Error("cannot write " + target_.string() + ": " + std::generic_category().message(code));
}

}  // namespace voxact::cli
