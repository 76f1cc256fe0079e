// How Voxact knows its own output: a line of text near one end, with the file's checksum.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "io/staged_file.h"
#include "voxact/export.h"

namespace voxact::detail {

/// A writer puts either in the first or the last 128 bytes, with 4 or more after it.
inline constexpr std::string_view kBlankStamp = "written by voxact run, crc32 00000000";
inline constexpr std::string_view kShortStamp = kBlankStamp.substr(kBlankStamp.find("voxact"));

/// Fills in the stamp. It does not cover the 4 bytes that follow it, where PNG has its own sum.
VOXACT_API std::string stamped(std::string bytes);
/// The same. A format with no room for one gets it as an extended attribute, where files have them.
void stamp(StagedFile& file);

/// Whether Voxact wrote this regular file, and nothing has changed it since.
VOXACT_API bool is_own_output(const std::filesystem::path& file);

}  // namespace voxact::detail
