#include "io/file.h"

#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

namespace voxact::detail {

std::string read_file(const std::filesystem::path& path) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"), close);
  if (file == nullptr) refuse(std::generic_category().message(errno));
  std::error_code no_size;
  const std::uintmax_t size = std::filesystem::file_size(path, no_size);
  // A pipe has no size. With a byte to spare, one read finds a file's end.
  std::string bytes(no_size ? 1 << 16 : size + 1, '\0');
  std::size_t filled = 0;
  while (std::feof(file.get()) == 0) {
    if (filled == bytes.size()) bytes.resize(2 * filled);
    filled += std::fread(&bytes[filled], 1, bytes.size() - filled, file.get());
    if (std::ferror(file.get()) != 0) refuse(std::generic_category().message(errno));
  }
  bytes.resize(filled);
  return bytes;
}

}  // namespace voxact::detail
