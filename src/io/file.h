// Whole files, and the errors about them.
#pragma once

#include <filesystem>
#include <string>

#include "core/checks.h"

namespace voxact::detail {

/// Says what is wrong with a file. `about_file` adds its name.
template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw InvalidArgument(text(parts...));
}

std::string read_file(const std::filesystem::path& path);

/// Calls `work`, and puts the file's name before its errors.
template <class Work>
auto about_file(const std::filesystem::path& path, const Work& work) {
  try {
    return work();
  } catch (const InvalidArgument& error) {
    refuse(path.string(), ": ", error.what());
  } catch (const std::bad_alloc&) {
    std::error_code no_size;
    const std::uintmax_t size = std::filesystem::file_size(path, no_size);
    throw OutOfMemory(text(path.string(), ": out of memory while reading it",
                           no_size ? "" : text(", at ", size, " bytes")));
  }
}

/// Gives `parse` the file's bytes.
template <class Parse>
auto with_file(const std::filesystem::path& path, const Parse& parse) {
  return about_file(path, [&] { return parse(read_file(path)); });
}

}  // namespace voxact::detail
