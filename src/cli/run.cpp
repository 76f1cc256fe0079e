#include <algorithm>
#include <chrono>
#include <iostream>
#include <new>

#include "cli/commands.h"
#include "cli/jobs.h"
#include "cli/labelled.h"
#include "cli/signals.h"
#include "cli/staged_file.h"
#include "io/fields.h"
#include "io/lines.h"

namespace voxact::cli {
namespace {

using detail::refuse;

Device usual_device() try {
  return cuda_device_count() > 0 ? Device::cuda() : Device::cpu();
} catch (const DeviceError& error) {
  throw DeviceError(std::string(error.what()) + "; or pass --device cpu");
}

PointCloud renamed(PointCloud cloud, const std::vector<std::string>& names) {
  // The fields of a LAS file have their names from the format, so the last need no others.
  const bool may_be_fewer = cloud.format.starts_with("LAS");
  if (names.size() > cloud.fields.size() || (names.size() < cloud.fields.size() && !may_be_fewer)) {
    refuse("--fields has ", names.size(), " names, but the cloud has ",
           detail::tuple_text(cloud.fields));
  }
  std::ranges::copy(names, cloud.fields.begin());
  return detail::with_xyz_first(std::move(cloud));
}

/// In a mix of files, --columns is for the .bin files. With none, it must fit the others.
ReadOptions reading_of(const std::filesystem::path& cloud, const RunArguments& arguments) {
  const auto is_bin = [](const auto& path) { return extension_of(path) == ".bin"; };
  const bool applies = is_bin(cloud) || std::ranges::none_of(arguments.clouds, is_bin);
  return applies ? arguments.reading : ReadOptions();
}

/// Neither file is replaced until both are complete.
void write(const Job& job, const Labelled& result, bool force) {
  const std::string picture = job.preview ? as_png(result) : "";
  StagedFile out(job.out, extension_of(job.out) == ".npy" ? as_npy(result) : as_ply(result));
  std::optional<StagedFile> preview;
  if (job.preview) preview.emplace(*job.preview, picture);
  // A file may have come while the clouds ran.
  require_replaceable(job, force);
  SignalDelay::stop_if_signalled();
  if (preview) preview->commit();
  out.commit();
}

class Runner {
 public:
  Runner(const RunArguments& arguments, Device device)
      : arguments_(arguments),
        device_(device),
        model_(Model::load(arguments.model, arguments.loading)) {}

  Session& session() {
    return session_ ? *session_ : session_.emplace(model_, SessionOptions{{device_}});
  }

  /// Returns what was done, in words. An error names the cloud, and leaves this fit for the next.
  std::string run(const Job& job) {
    const auto start = std::chrono::steady_clock::now();
    const std::vector<std::int32_t> labels = label_and_write(job);
    const auto unlabelled = std::ranges::count(labels, -1);
    const auto time = std::chrono::duration_cast<std::chrono::milliseconds>(
        std::chrono::steady_clock::now() - start);
    return detail::text(job.cloud.string(), ": ", grouped(std::ssize(labels)), " points",
                        unlabelled > 0 ? " (" + grouped(unlabelled) + " with no label)" : "",
                        " in ", grouped(time.count()), " ms; wrote ", job.out.string(),
                        job.preview ? " and " + job.preview->string() : "");
  }

 private:
  std::vector<std::int32_t> label_and_write(const Job& job) {
    // The reader's errors name the file themselves.
    std::string subject;
    try {
      PointCloud cloud = read_cloud(job.cloud, reading_of(job.cloud, arguments_));
      subject = job.cloud.string() + ": ";
      if (!arguments_.fields.empty()) cloud = renamed(std::move(cloud), arguments_.fields);
      Labelled result{cloud, session().label(cloud, arguments_.labelling), model_.info().classes};
      write(job, result, arguments_.force);
      return std::move(result.labels);
    } catch (const InvalidArgument& error) {
      refuse(subject, error.what());
    } catch (const std::exception& error) {
      // What this cloud made the session grow to may be what the next one lacks.
      session_.reset();
      const bool bare = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
      throw Error(subject + (bare ? "out of memory" : error.what()));
    }
  }

  const RunArguments& arguments_;
  Device device_;
  Model model_;
  std::optional<Session> session_;
};

}  // namespace

int run(const RunArguments& arguments) {
  handle_signals();
  const std::vector<Job> jobs = plan(arguments);
  const Device device = arguments.device ? *arguments.device : usual_device();
  Runner runner(arguments, device);
  if (const auto [replays, reason] = runner.session().graph_choice(); device != Device::cpu()) {
    std::cerr << "Running on cuda:" << device.index
              << (replays ? ", as one graph" : ", without a graph: " + std::string(reason)) << '\n';
  }
  if (writes_to_a_folder(arguments)) std::filesystem::create_directories(arguments.out);
  if (jobs.size() == 1) {
    std::cout << runner.run(jobs[0]) << '\n';
    return 0;
  }
  int failures = 0;
  for (std::size_t at = 0; at < jobs.size(); ++at) {
    const std::string progress = detail::text('[', at + 1, '/', jobs.size(), "] ");
    try {
      std::cout << progress + runner.run(jobs[at]) << '\n' << std::flush;
    } catch (const Error& error) {
      std::cerr << progress << error.what() << '\n';
      ++failures;
    }
  }
  if (failures > 0) refuse(failures, " of ", jobs.size(), " clouds failed");
  return 0;
}

}  // namespace voxact::cli
