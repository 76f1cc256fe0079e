#include "cli/results.h"

#include <algorithm>
#include <functional>

#include "cli/signals.h"
#include "io/staged_file.h"

namespace voxact::cli {

Results::Results(const Job& job, CloudReader& cloud, const ModelInfo& model,
                 const WriteOptions& options, ProgressBar& bar)
    : job_(job), cloud_(cloud), model_(model), bar_(bar) {
  if (job.preview) preview_.emplace(cloud.points());
  const SignalDelay delay;
  if (job.labels) remove_if_signalled(labels_.emplace(cloud, *job.labels, options).partial_path());
  if (job.scores) {
    remove_if_signalled(
        scores_.emplace(*job.scores, cloud.points(), model.output_channels[0], model.dtype)
            .partial_path());
  }
}

PointSinks Results::sinks() {
  PointSinks sinks;
  if (labels_ || preview_) sinks.labels = std::bind_front(&Results::add_labels, this);
  if (scores_) {
    sinks.scores = [this, &writer = *scores_](std::span<const std::int64_t> points,
                                              const ConstTensorView& scores) {
      writer.write(points, scores);
      scored_ += std::ssize(points);
    };
  }
  return sinks;
}

void Results::add_labels(std::span<const std::int32_t> labels) {
  constexpr std::size_t kBetweenUpdates = 1 << 19;
  for (std::size_t at = 0; at < labels.size(); at += kBetweenUpdates) {
    const auto part = labels.subspan(at, std::min(kBetweenUpdates, labels.size() - at));
    bar_.show("writing", labels_seen_, cloud_.points());
    if (labels_) labels_->write(part);
    if (preview_) preview_->add(part);
    labels_seen_ += std::ssize(part);
    unlabelled_ += std::ranges::count(part, -1);
  }
}

void Results::commit(bool force) {
  std::optional<detail::StagedFile> picture;
  if (job_.preview && preview_) {
    const std::string png = preview_->as_png(cloud_, model_.classes);
    const SignalDelay delay;
    remove_if_signalled(picture.emplace(*job_.preview).path());
    picture->append(png);
    picture->sync();
  }
  if (labels_) labels_->finish();
  if (scores_) scores_->finish();
  // A file may have come while the cloud ran.
  require_replaceable(job_, force);
  const SignalDelay delay;
  if (picture) picture->commit();
  if (scores_) scores_->commit();
  if (labels_) labels_->commit();
}

std::string Results::unlabelled() const {
  const std::int64_t count = scores_ ? cloud_.points() - scored_ : unlabelled_;
  if (count == 0) return "";
  return " (" + grouped(count) + (labels_ ? " with no label)" : " with no scores)");
}

std::string Results::names() const {
  std::string names;
  for (const path& file : job_.outputs()) {
    names += (names.empty() ? "" : " and ") + file.string();
    if (file == job_.labels && labels_ && labels_->field().starts_with("label_"))
      names += " (as the field " + labels_->field() + ", since it has a label already)";
  }
  return names;
}

}  // namespace voxact::cli
