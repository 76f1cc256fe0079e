#include <algorithm>
#include <chrono>
#include <iostream>
#include <set>

#include "cli/commands.h"
#include "cli/labelled.h"
#include "cli/staged_file.h"
#include "io/fields.h"
#include "io/lines.h"

namespace voxact::cli {
namespace {

namespace fs = std::filesystem;
using detail::refuse;

struct Job {
  path cloud;
  path out;
  std::optional<path> preview;
};

std::string extension_of(const path& file) { return detail::lower_case(file.extension().string()); }

bool writes_to_a_folder(const RunArguments& arguments) {
  const std::string extension = extension_of(arguments.out);
  if (extension.empty() || fs::is_directory(arguments.out)) return true;
  if (extension != ".ply" && extension != ".npy") {
    refuse("-o takes a .ply or .npy file, or a folder, not ", arguments.out.string());
  }
  if (arguments.clouds.size() > 1)
    refuse("there are ", arguments.clouds.size(), " clouds, so -o must be a folder");
  if (!arguments.format.empty() && '.' + arguments.format != extension) {
    refuse("--format is ", arguments.format, ", but -o is a ", extension, " file");
  }
  return false;
}

/// All is checked before the first cloud runs, so that no file can overwrite another.
std::vector<Job> plan(const RunArguments& arguments, bool folder) {
  const path preview = arguments.preview.value_or("");
  if (!preview.empty() && (extension_of(preview) != ".png" || arguments.clouds.size() > 1)) {
    refuse("--preview takes a .png file for one cloud, or no value after the clouds; got ",
           preview.string());
  }
  std::set<path> taken{fs::weakly_canonical(arguments.model)};
  for (const path& cloud : arguments.clouds) taken.insert(fs::weakly_canonical(cloud));
  const auto claim = [&](const path& file, const path& cloud) {
    if (!taken.insert(fs::weakly_canonical(file)).second) {
      refuse("the output for ", cloud.string(), ", ", file.string(),
             ", would overwrite an input or another output");
    }
    return file;
  };
  std::vector<Job> jobs;
  for (const path& cloud : arguments.clouds) {
    const std::string name = cloud.stem().string() + (arguments.format == "npy" ? ".npy" : ".ply");
    Job job{cloud, claim(folder ? arguments.out / name : arguments.out, cloud), std::nullopt};
    if (arguments.preview)
      job.preview =
          claim(preview.empty() ? path(job.out).replace_extension(".png") : preview, cloud);
    jobs.push_back(job);
  }
  return jobs;
}

Labelled label(const Job& job, PointCloud& cloud, const RunArguments& arguments, const Model& model,
               Session& session) try {
  if (!arguments.fields.empty()) {
    if (arguments.fields.size() != cloud.fields.size()) {
      refuse("--fields has ", arguments.fields.size(), " names, but the cloud has ",
             detail::tuple_text(cloud.fields));
    }
    cloud.fields = arguments.fields;
    cloud = detail::with_xyz_first(std::move(cloud));
  }
  return {cloud, session.label(cloud), model.info().classes};
} catch (const Error& error) {
  refuse(job.cloud.string(), ": ", error.what());
}

/// Returns what was done, in words.
std::string run_job(const Job& job, const RunArguments& arguments, const Model& model,
                    Session& session) {
  const auto start = std::chrono::steady_clock::now();
  PointCloud cloud = read_cloud(job.cloud, arguments.reading);
  const Labelled result = label(job, cloud, arguments, model, session);
  StagedFile out(job.out, extension_of(job.out) == ".npy" ? as_npy(result) : as_ply(result));
  if (job.preview) StagedFile(*job.preview, as_png(result)).commit();
  out.commit();

  const auto unlabelled = std::ranges::count(result.labels, -1);
  const auto time = std::chrono::duration_cast<std::chrono::milliseconds>(
      std::chrono::steady_clock::now() - start);
  return detail::text(job.cloud.string(), ": ", grouped(cloud.points()), " points",
                      unlabelled > 0 ? " (" + grouped(unlabelled) + " with no label)" : "", " in ",
                      grouped(time.count()), " ms; wrote ", job.out.string(),
                      job.preview ? " and " + job.preview->string() : "");
}

}  // namespace

int run(const RunArguments& arguments) {
  const bool folder = writes_to_a_folder(arguments);
  const std::vector<Job> jobs = plan(arguments, folder);
  const Model model = Model::load(arguments.model, arguments.loading);
  const Device device =
      arguments.device.value_or(cuda_device_count() > 0 ? Device::cuda() : Device::cpu());
  Session session(model, {{device}});
  if (const auto [replays, reason] = session.graph_choice(); device != Device::cpu()) {
    std::cerr << "Running on cuda:" << device.index
              << (replays ? ", as one graph" : ", without a graph: " + std::string(reason)) << '\n';
  }
  if (folder) fs::create_directories(arguments.out);
  if (jobs.size() == 1) {
    std::cout << run_job(jobs[0], arguments, model, session) << '\n';
    return 0;
  }
  int failures = 0;
  for (std::size_t at = 0; at < jobs.size(); ++at) {
    const std::string progress = detail::text('[', at + 1, '/', jobs.size(), "] ");
    try {
      std::cout << progress + run_job(jobs[at], arguments, model, session) << '\n' << std::flush;
    } catch (const Error& error) {
      std::cerr << progress << error.what() << '\n';
      ++failures;
    }
  }
  if (failures > 0) refuse(failures, " of ", jobs.size(), " clouds failed");
  return 0;
}

}  // namespace voxact::cli
