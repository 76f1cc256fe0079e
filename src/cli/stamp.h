// How the command knows its own output: a line of text near one end, with the file's checksum.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace voxact::cli {

/// A writer puts this in the first or the last 128 bytes, with 4 or more after it.
inline constexpr std::string_view kBlankStamp = "written by voxact run, crc32 00000000";

/// Fills in the stamp. It does not cover the 4 bytes that follow it, where PNG has its own sum.
std::string stamped(std::string bytes);

/// Whether the command wrote this regular file, and nothing has changed it since.
bool is_own_output(const std::filesystem::path& file);

}  // namespace voxact::cli
