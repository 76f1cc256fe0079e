#include "cli/results.h"

#include <algorithm>

#include "cli/signals.h"
#include "io/staged_file.h"

namespace voxact::cli {

Results::Results(const Job& job, CloudReader& cloud, const ModelInfo& model,
                 const WriteOptions& options)
    : job_(job), cloud_(cloud), model_(model) {
  if (job.preview) preview_.emplace(cloud.points());
  const SignalDelay delay;
  remove_if_signalled(labels_.emplace(cloud, job.out, options).partial_path());
}

void Results::add(std::span<const std::int32_t> labels) {
  unlabelled_ += std::ranges::count(labels, -1);
  if (labels_) labels_->write(labels);
  if (preview_) preview_->add(labels);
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
  // A file may have come while the cloud ran.
  require_replaceable(job_, force);
  const SignalDelay delay;
  if (picture) picture->commit();
  if (labels_) labels_->commit();
}

std::string Results::unlabelled() const {
  return unlabelled_ > 0 ? " (" + grouped(unlabelled_) + " with no label)" : "";
}

std::string Results::names() const {
  std::string names;
  for (const path& file : job_.outputs()) {
    names += (names.empty() ? "" : " and ") + file.string();
    if (file == job_.out && labels_ && labels_->field().starts_with("label_"))
      names += " (as the field " + labels_->field() + ", since it has a label already)";
  }
  return names;
}

}  // namespace voxact::cli
