#include "maps/checked_map.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/capture.h"
#include "maps/cloud.h"
#include "maps/faults.h"
#include "maps/verify_steps.h"

namespace voxact::detail {

VerifiedMap CheckedMap::verify(RawMap raw, Backend& backend, Clouds clouds) {
  return VerifiedMap(std::shared_ptr<const CheckedMap>(
      new CheckedMap(std::move(raw), std::move(clouds), backend)));
}

Reversal CheckedMap::reverse(const VerifiedMap& map, const Checks& checks, Backend& backend) {
  const RawMap& raw = of(map).raw_;
  if (raw.input == raw.output && raw.geometry->is_symmetric()) return {map, true};
  Geometry back = raw.geometry->reversed(raw.input->stride(), checks);
  back.covers_cells &= raw.geometry->output_stride == raw.output->stride();
  // With the outputs' cloud gone there is no cache, and one that lasts for this call stands in.
  std::shared_ptr<Cloud> cloud = of(map).clouds_.output.lock();
  if (cloud == nullptr) cloud = std::make_shared<Cloud>();
  return {cloud->kernel_map(raw.output, raw.input, of(map).clouds_.input, back, backend), false};
}

std::optional<Density> CheckedMap::density() const {
  const std::scoped_lock lock(mutex_);
  return density_;
}

const PairLists* CheckedMap::listed_pairs() const {
  const std::scoped_lock lock(mutex_);
  return pair_lists_ ? &*pair_lists_ : nullptr;
}

const PairLists& CheckedMap::pair_lists(Backend& backend) const {
  require_passed(backend);
  if (const PairLists* const known = listed_pairs()) return *known;
  const std::shared_ptr<Cloud> cloud = clouds_.input.lock();
  const std::vector<VerifiedMap> others = cloud ? cloud->kernel_maps() : std::vector<VerifiedMap>();
  std::vector<const CheckedMap*> maps{this};
  for (const VerifiedMap& other : others) {
    const CheckedMap& map = of(other);
    if (&map != this && map.convolved_ && map.passed_ && map.listed_pairs() == nullptr) {
      maps.push_back(&map);
    }
  }
  std::vector<PairLists::Source> sources;
  sources.reserve(maps.size());
  for (const CheckedMap* map : maps)
    sources.push_back({map->layout(backend), map->output().bound()});
  std::vector<PairLists> built = PairLists::build(sources, backend);
  for (std::size_t at = 0; at < maps.size(); ++at) {
    const std::scoped_lock lock(maps[at]->mutex_);
    if (!maps[at]->pair_lists_) maps[at]->pair_lists_ = std::move(built[at]);
  }
  return *listed_pairs();
}

CheckedMap::CheckedMap(RawMap raw, Clouds clouds, Backend& backend)
    : raw_(std::move(raw)), clouds_(std::move(clouds)) {
  const MapLayout layout = raw_.layout();
  const OffsetPlanes planes(layout);
  const auto spacing =
      static_cast<unsigned>(ceil_div(layout.positions, DensitySample::kMostGroups));
  const Row sampled_every = std::max(+kGroupRows, static_cast<Row>(std::bit_ceil(spacing)));
  backend.run(CheckEntries{raw_.sides(backend), layout, raw_.verdict.data(), planes, sampled_every},
              layout.positions, planes.count());
  fence_ = backend.fence();
  if (backend.capture() != nullptr) backend.capture()->watch(&raw_.verdict.data()->faults);
}

VerifiedLayout CheckedMap::layout(const Backend& backend) const {
  fence_->admit(backend, passed_);
  return VerifiedLayout(raw_.layout());
}

std::vector<Fault> CheckedMap::fetch_faults(Verification level, Backend& backend) const {
  const MapLayout checked = layout(backend);
  Verdict* const verdict = raw_.verdict.data();
  if (level == Verification::kFull) {
    const MapSides sides = raw_.sides(backend);
    backend.run(CheckSites{sides.input, verdict}, input().bound());
    if (&input() != &output()) backend.run(CheckSites{sides.output, verdict}, output().bound());
    backend.run(CheckComplete{sides, checked, verdict}, input().bound(), raw_.volume);
  }
  const Verdict found = backend.fetch(verdict);
  std::vector<Fault> faults = faults_in(
      found, {.inputs = input().fetch_rows(backend), .outputs = output().fetch_rows(backend)});
  {
    const std::scoped_lock lock(mutex_);
    density_ = found.sample.density();
  }
  passed_ = faults.empty();
  if (level == Verification::kFull) passed_fully_ = faults.empty();
  return faults;
}

void CheckedMap::require_passed(Backend& backend) const {
  const Verification level = backend.context().verification;
  if (backend.capture() != nullptr || (level == Verification::kFull ? passed_fully_ : passed_))
    return;
  const std::vector<Fault> faults = fetch_faults(level, backend);
  if (!faults.empty()) throw VerificationError(failure_summary(name(), faults));
}

}  // namespace voxact::detail
