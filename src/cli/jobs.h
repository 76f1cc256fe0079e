// Which files `run` writes, and whether it may.
#pragma once

#include <optional>
#include <vector>

#include "cli/commands.h"

namespace voxact::cli {

struct Job {
  path cloud;
  std::optional<path> labels = std::nullopt;
  std::optional<path> scores = std::nullopt;
  std::optional<path> preview = std::nullopt;

  [[nodiscard]] std::vector<path> outputs() const;
};

/// In lower case, with its dot.
std::string extension_of(const path& file);

bool writes_to_a_folder(const RunArguments& arguments);

/// All is checked before the first cloud runs, so that no file can overwrite another.
std::vector<Job> plan(const RunArguments& arguments);

/// Refuses a job whose outputs would replace anything but the command's own earlier output. With
/// `force`, any regular file may go.
void require_replaceable(const Job& job, bool force);

}  // namespace voxact::cli
