#include <algorithm>
#include <map>

#include "core/checks.h"
#include "ops/running_steps.h"
#include "ops/training.h"

namespace voxact::detail {
namespace {

RunningEntry checked(const MomentsUpdate& update, const Checks& checks) {
  const std::int64_t channels = update.mean.shape[0];
  for (const ConstTensorView& moment : {update.mean, update.variance}) {
    checks.shaped("a moment", moment, {channels}, "[channels]");
    checks.floating("a moment", moment);
  }
  for (const TensorView& moment : {update.running.mean, update.running.variance}) {
    checks.output("a running moment", moment, {channels}, "[channels]");
    checks.floating("a running moment", moment);
  }
  if (update.batches) checks.tensor("the count of batches", *update.batches, 0, "one number");
  if (update.count == nullptr) checks.fail("the count of rows is needed");
  return {.move = {.mean = as_matrix(update.mean),
                   .variance = as_matrix(update.variance),
                   .running_mean = as_matrix(update.running.mean),
                   .running_variance = as_matrix(update.running.variance),
                   .momentum = update.momentum.value_or(0),
                   .batches = update.batches ? as_matrix(*update.batches) : Matrix{}},
          .count = update.count,
          .channels = static_cast<int>(channels),
          .cumulative = !update.momentum && update.batches};
}

}  // namespace

MomentsUpdates::MomentsUpdates(std::span<const MomentsUpdate> updates, Backend& backend) {
  const Checks checks("running moments", backend.context().device);
  constexpr std::size_t kMostPlanes = 65535;
  std::vector<std::vector<RunningEntry>> rounds;
  // An update goes after the last one that wrote any of its tensors.
  std::map<const void*, std::size_t> free_from;
  for (const MomentsUpdate& update : updates) {
    const RunningEntry entry = checked(update, checks);
    const std::array written{entry.move.running_mean.data, entry.move.running_variance.data,
                             entry.move.batches.data};
    std::size_t round = 0;
    for (const void* tensor : written) round = std::max(round, free_from[tensor]);
    while (round < rounds.size() && rounds[round].size() == kMostPlanes) ++round;
    if (round == rounds.size()) rounds.emplace_back();
    rounds[round].push_back(entry);
    for (const void* tensor : written) free_from[tensor] = tensor != nullptr ? round + 1 : 0;
  }
  for (const std::vector<RunningEntry>& entries : rounds) {
    rounds_.push_back({backend.to_device(entries),
                       std::ranges::max(entries, {}, &RunningEntry::channels).channels,
                       std::ranges::any_of(entries, &RunningEntry::cumulative)});
  }
}

void MomentsUpdates::commit(Backend& backend) const {
  for (const auto& [entries, channels, cumulative] : rounds_) {
    const auto planes = static_cast<int>(entries.size());
    backend.run(CommitMoments{entries.data(), false}, channels, planes);
    if (cumulative) backend.run(CommitMoments{entries.data(), true}, 1, planes);
  }
}

}  // namespace voxact::detail
