#include <algorithm>
#include <chrono>
#include <functional>
#include <iostream>
#include <new>

#include "cli/codes.h"
#include "cli/commands.h"
#include "cli/jobs.h"
#include "cli/results.h"
#include "cli/signals.h"
#include "cpu/threads.h"
#include "io/file.h"

namespace voxact::cli {
namespace {

using detail::refuse;

Device usual_device() try {
  return cuda_device_count() > 0 ? Device::cuda() : Device::cpu();
} catch (const DeviceError& error) {
  throw DeviceError(std::string(error.what()) + "; or pass --device cpu");
}

/// The shared pool's threads, of which a call uses `count`.
class SomeThreads final : public ThreadPool {
 public:
  explicit SomeThreads(int count) : count_(count) {}

  [[nodiscard]] int size() const override { return count_; }
  void run(int workers, const std::function<void(int)>& work) override {
    detail::default_thread_pool()->run(workers, work);
  }

 private:
  int count_;
};

/// In a mix of files, --columns is for the .bin files. With none, it must fit the others.
ReadOptions reading_of(const std::filesystem::path& cloud, const RunArguments& arguments) {
  const auto is_bin = [](const auto& path) { return extension_of(path) == ".bin"; };
  const bool applies = is_bin(cloud) || std::ranges::none_of(arguments.clouds, is_bin);
  ReadOptions reading = arguments.reading;
  if (!applies) reading.columns.reset();
  return reading;
}

/// What the program itself, CUDA, and the buffers of the files take of `memory`.
std::int64_t own_share(std::int64_t memory, Device device) {
  return std::min<std::int64_t>(memory / 4, (device == Device::cpu() ? 64 : 512) << 20);
}

std::string tiles_in(const LabelReport& report) {
  if (report.tiles <= 1) return "";
  return detail::text(", as ", grouped(report.tiles), " tiles whose halos add ",
                      100 * report.halo_points / report.points, '%');
}

class Runner {
 public:
  Runner(const RunArguments& arguments, Device device)
      : arguments_(arguments),
        context_{.device = device},
        model_(Model::load(arguments.model, arguments.loading)),
        writing_{model_.info().classes, codes_for(model_.info(), arguments.codes)} {
    if (arguments.threads) context_.threads = std::make_shared<SomeThreads>(*arguments.threads);
  }

  [[nodiscard]] const ModelInfo& info() const { return model_.info(); }

  Session& session() {
    return session_ ? *session_ : session_.emplace(model_, SessionOptions{context_});
  }

  /// Returns what was done, in words. An error names the cloud, and leaves this fit for the next.
  std::string run(const Job& job) {
    const std::string subject = job.cloud.string() + ": ";
    // The reader's errors name the file themselves.
    const auto named = [&](const std::string& words) {
      return words.starts_with(subject) ? words : subject + words;
    };
    try {
      return subject + label_and_write(job);
    } catch (const InvalidArgument& error) {
      refuse(named(error.what()));
    } catch (const std::exception& error) {
      // What this cloud made the session grow to may be what the next one lacks.
      session_.reset();
      const bool bare = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
      throw Error(named(bare ? "out of memory" : error.what()));
    }
  }

 private:
  std::string label_and_write(const Job& job) {
    const auto start = std::chrono::steady_clock::now();
    ProgressBar bar;
    CloudReader cloud(job.cloud, reading_of(job.cloud, arguments_));
    bar.show("reading", 0, cloud.points());
    Results results(job, cloud, model_.info(), writing_, bar);
    LabelOptions options = arguments_.labelling;
    if (options.memory) *options.memory -= own_share(*options.memory, context_.device);
    options.progress = std::bind_front(&ProgressBar::show, &bar, "labelling");
    const LabelReport report = session().label(cloud, options, results.sinks());
    results.commit(arguments_.force);
    const auto time = std::chrono::duration_cast<std::chrono::milliseconds>(
        std::chrono::steady_clock::now() - start);
    return detail::text(grouped(cloud.points()), " points", results.unlabelled(), " in ",
                        grouped(time.count()), " ms", tiles_in(report), "; wrote ",
                        results.names());
  }

  const RunArguments& arguments_;
  Context context_;
  Model model_;
  WriteOptions writing_;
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
  if (const ModelInfo& model = runner.info(); model.classes.empty() &&
                                              model.output_channels[0] > 1 && !arguments.scores &&
                                              arguments.codes.empty()) {
    std::cerr << "The model names no classes, so a label is the index of the largest of its "
              << model.output_channels[0]
              << " channels. If they are features, write them with --scores.\n";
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
