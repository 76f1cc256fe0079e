#include "cli/jobs.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <set>
#include <tuple>

#include "io/lines.h"
#include "io/staged_file.h"
#include "io/stamp.h"

namespace voxact::cli {
namespace {

namespace fs = std::filesystem;
using detail::refuse;

/// A file that exists is known by its inode, under whatever name; any other by its path.
using Identity = std::tuple<dev_t, ino_t, path>;

Identity identity_of(const path& file) {
  struct stat status = {};
  if (stat(file.c_str(), &status) == 0) return {status.st_dev, status.st_ino, ""};
  return {0, 0, errno == ENOENT ? detail::destination_of(file) : file};
}

void require_replaceable(const path& file, bool force) {
  if (!fs::exists(file)) return;
  if (!fs::is_regular_file(file))
    refuse("cannot write ", file.string(), ": it is not a regular file");
  if (!force && !detail::is_own_output(file)) {
    refuse(file.string(),
           " exists, and is not an unchanged output of voxact run; choose another name, or replace "
           "it with --force");
  }
}

/// What a cloud's outputs are named after.
std::string stem_of(const path& cloud) {
  return (extension_of(cloud.stem()) == ".copc" ? cloud.stem() : cloud).stem().string();
}

}  // namespace

std::vector<path> Job::outputs() const {
  std::vector<path> files;
  for (const std::optional<path>& file : {labels, scores, preview}) {
    if (file) files.push_back(*file);
  }
  return files;
}

std::string extension_of(const path& file) { return detail::lower_case(file.extension().string()); }

bool writes_to_a_folder(const RunArguments& arguments) {
  if (arguments.out.empty()) return false;
  const std::string extension = extension_of(arguments.out);
  if (extension.empty() || fs::is_directory(arguments.out)) return true;
  if (std::ranges::count(kFormats, extension.substr(1)) == 0) {
    refuse("-o takes a .ply, .npy, .label, .las or .laz file, or a folder, not ",
           arguments.out.string());
  }
  if (arguments.clouds.size() > 1)
    refuse("there are ", arguments.clouds.size(), " clouds, so -o must be a folder");
  if (!arguments.format.empty() && '.' + arguments.format != extension) {
    refuse("--format is ", arguments.format, ", but -o is a ", extension, " file");
  }
  return false;
}

std::vector<Job> plan(const RunArguments& arguments) {
  const bool folder = writes_to_a_folder(arguments);
  const path preview = arguments.preview.value_or("");
  if (!preview.empty() && (extension_of(preview) != ".png" || arguments.clouds.size() > 1)) {
    refuse("--preview takes a .png file for one cloud, or no value after the clouds; got ",
           preview.string());
  }
  // In `--scores a.npy b.npy -o folder`, a.npy is a cloud that must not be overwritten.
  const path scores = arguments.scores.value_or("");
  if (!scores.empty() &&
      (extension_of(scores) != ".npy" || folder || arguments.clouds.size() > 1)) {
    refuse(
        "--scores takes an .npy file for one cloud, or no value after the clouds, as it must with "
        "a folder; got ",
        scores.string());
  }
  std::set<Identity> taken{identity_of(arguments.model)};
  for (const path& cloud : arguments.clouds) taken.insert(identity_of(cloud));
  const std::string format = !arguments.format.empty() ? arguments.format
                             : arguments.scores        ? "npy"
                                                       : "ply";
  std::vector<Job> jobs;
  for (const path& cloud : arguments.clouds) {
    const path out = folder ? arguments.out / (stem_of(cloud) + '.' + format) : arguments.out;
    const auto beside = [&](const char* extension) {
      return path(out.empty() ? scores : out).replace_extension(extension);
    };
    Job& job = jobs.emplace_back(Job{.cloud = cloud});
    const bool scores_in_out = arguments.scores && scores.empty() && extension_of(out) == ".npy";
    if (!out.empty() && !scores_in_out) job.labels = out;
    if (arguments.scores)
      job.scores = scores_in_out ? out : scores.empty() ? beside(".npy") : scores;
    if (arguments.preview) job.preview = preview.empty() ? beside(".png") : preview;
    for (const path& file : job.outputs()) {
      if (taken.insert(identity_of(file)).second) continue;
      refuse("the output for ", cloud.string(), ", ", file.string(),
             ", would overwrite an input or another output");
    }
  }
  for (const Job& job : jobs) require_replaceable(job, arguments.force);
  return jobs;
}

void require_replaceable(const Job& job, bool force) {
  for (const path& file : job.outputs()) require_replaceable(file, force);
}

}  // namespace voxact::cli
