// Whole files, and the errors about them.
#pragma once

#include <filesystem>
#include <string>

#include "core/checks.h"

namespace voxact::detail {

/// Says what is wrong with a file. `with_file` adds its name.
template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw InvalidArgument(text(parts...));
}

std::string read_file(const std::filesystem::path& path);

/// Gives `parse` the file's bytes.
template <class Parse>
auto with_file(const std::filesystem::path& path, const Parse& parse) {
  try {
    return parse(read_file(path));
  } catch (const InvalidArgument& error) {
    refuse(path.string(), ": ", error.what());
  } catch (const std::bad_alloc&) {
    std::error_code no_size;
    const std::uintmax_t size = std::filesystem::file_size(path, no_size);
    throw OutOfMemory(text(path.string(), ": out of memory while reading it",
                           no_size ? "" : text(", at ", size, " bytes")));
  }
}

}  // namespace voxact::detail
