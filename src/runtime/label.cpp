// A class and scores for each point of a cloud.
#include <utility>

#include "runtime/program.h"
#include "runtime/tiling/labelling.h"
#include "runtime/tiling/reach.h"

namespace voxact {

using namespace detail;

namespace {

LabelReport label_all(Session& session, const CloudSource& source, const LabelOptions& options,
                      const PointSinks& sinks) {
  Labelling labelling(session, source, options, sinks);
  for (std::optional<std::int64_t> reported; labelling.advance();) {
    const std::optional<std::int64_t> done = labelling.done();
    if (options.progress && done && std::exchange(reported, done) != done)
      options.progress(*done, source.points);
  }
  return labelling.report();
}

}  // namespace

Reach Model::reach() const { return reach_of(program_->graph); }

LabelReport Session::label(CloudReader& cloud, const LabelOptions& options,
                           const PointSinks& sinks) {
  return label_all(*this, source_of(cloud), options, sinks);
}

LabelReport Session::label(const PointCloud& cloud, const LabelOptions& options,
                           const PointSinks& sinks) {
  return label_all(*this, source_of(cloud), options, sinks);
}

std::vector<std::int32_t> Session::label(const PointCloud& cloud, const LabelOptions& options) {
  std::vector<std::int32_t> all;
  all.reserve(cloud.points());
  const auto keep = [&](std::span<const std::int32_t> labels) {
    all.insert(all.end(), labels.begin(), labels.end());
  };
  label(cloud, options, {.labels = keep});
  return all;
}

}  // namespace voxact
