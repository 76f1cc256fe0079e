#include "cli/staged_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "voxact/error.h"

namespace voxact::cli {

namespace fs = std::filesystem;

StagedFile::StagedFile(const fs::path& target, std::string_view bytes)
    : target_(fs::weakly_canonical(target)),
      staged_(target_.parent_path() / ('.' + std::to_string(std::random_device()()) + ".partial")) {
  if (fs::is_directory(target_)) fail(EISDIR);
  std::FILE* const file = std::fopen(staged_.c_str(), "wbx");
  if (file == nullptr) fail(errno);
  const bool written = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
                       std::fflush(file) == 0 && fsync(fileno(file)) == 0;
  const int code = errno;
  std::fclose(file);
  if (written) return;
  std::remove(staged_.c_str());
  fail(code);
}

StagedFile::~StagedFile() { std::remove(staged_.c_str()); }

void StagedFile::commit() {
  if (std::rename(staged_.c_str(), target_.c_str()) != 0) fail(errno);
}

void StagedFile::fail(int code) const {
  throw Error("cannot write " + target_.string() + ": " + std::generic_category().message(code));
}

}  // namespace voxact::cli
