#include "io/staged_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <random>

#include "voxact/error.h"

namespace voxact::detail {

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

StagedFile::StagedFile(const fs::path& target)
    : target_(destination_of(target)),
      staged_(target_.parent_path() / ('.' + std::to_string(std::random_device()()) + ".partial")) {
  const fs::file_status old = fs::status(target_);
  if (fs::exists(old) && !fs::is_regular_file(old))
    throw Error("cannot write " + target_.string() + ": it is not a regular file");
  file_ = Descriptor(open(staged_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                          fs::exists(old) ? 0600 : 0666));
  if (!file_.is_open()) fail();
}

StagedFile::~StagedFile() { std::remove(staged_.c_str()); }

void StagedFile::write_at(std::int64_t at, std::string_view bytes) {
  if (!file_.write_at(at, bytes)) fail();
  size_ = std::max(size_, at + std::ssize(bytes));
}

void StagedFile::sync() {
  struct stat old = {};
  const bool replaces = stat(target_.c_str(), &old) == 0;
  if ((replaces && !take_permissions(file_.number(), old)) || fsync(file_.number()) != 0) fail();
}

void StagedFile::commit() {
  if (std::rename(staged_.c_str(), target_.c_str()) != 0) fail();
}

void StagedFile::fail() const {
  const std::string cause = last_error();
  throw Error("cannot write " + target_.string() + ": " + cause);
}

}  // namespace voxact::detail
