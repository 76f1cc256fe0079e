#include "core/free_memory.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <string>

namespace voxact::detail {
namespace {

using std::filesystem::path;

/// The number that follows `key` at the start of a line, or that starts the file.
std::optional<std::int64_t> number_in(const path& file, std::string_view key = "") {
  std::ifstream stream(file);
  for (std::string word; !key.empty() && stream >> word && word != key;)
    stream.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  std::int64_t number = 0;
  return stream >> number ? std::optional(number) : std::nullopt;
}

/// What a version of control groups calls its files.
struct GroupNames {
  const char* mount;
  const char* limit;
  const char* throttle;
  const char* usage;
  const char* prefix;  ///< Of the statistics that cover a group's children too.
};

constexpr GroupNames kVersion1{"sys/fs/cgroup/memory", "memory.limit_in_bytes",
                               "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"};
constexpr GroupNames kVersion2{"sys/fs/cgroup", "memory.max", "memory.high", "memory.current", ""};

std::int64_t left_in_group(const path& group, const GroupNames& names) {
  constexpr std::int64_t kNoLimit = std::int64_t{1} << 60;
  const std::int64_t limit = std::min(number_in(group / names.limit).value_or(kNoLimit),
                                      number_in(group / names.throttle).value_or(kNoLimit));
  if (limit >= kNoLimit) return limit;
  std::int64_t used = number_in(group / names.usage).value_or(0);
  // Cached files give way before anything is killed.
  for (const char* list : {"active_file", "inactive_file"})
    used -= number_in(group / "memory.stat", std::string(names.prefix) + list).value_or(0);
  return limit - std::max<std::int64_t>(used, 0);
}

/// Each line is "number:controllers:group". Every ancestor of a group limits it too, and a
/// container may see its own group as the root.
std::int64_t left_in_groups(const path& root) {
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  std::ifstream stream(root / "proc/self/cgroup");
  for (std::string number, controllers, own; std::getline(stream, number, ':') &&
                                             std::getline(stream, controllers, ':') &&
                                             std::getline(stream, own);) {
    if (!controllers.empty() && controllers.find("memory") == std::string::npos) continue;
    const GroupNames& names = controllers.empty() ? kVersion2 : kVersion1;
    path group = root / names.mount;
    least = std::min(least, left_in_group(group, names));
    for (const path& child : path(own).relative_path())
      least = std::min(least, left_in_group(group /= child, names));
  }
  return least;
}

}  // namespace

std::int64_t free_host_memory(const path& root) {
  const std::int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 1024;
  std::int64_t least = 1024 * number_in(root / "proc/meminfo", "MemAvailable:").value_or(installed);
  least = std::min(least, left_in_groups(root));
  for (const auto& [resource, key] : {std::pair(RLIMIT_AS, "VmSize:"), {RLIMIT_DATA, "VmData:"}}) {
    rlimit limit = {};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX) continue;
    least = std::min(least, static_cast<std::int64_t>(limit.rlim_cur) -
                                1024 * number_in(root / "proc/self/status", key).value_or(0));
  }
  return std::max<std::int64_t>(least, 0);
}

}  // namespace voxact::detail
