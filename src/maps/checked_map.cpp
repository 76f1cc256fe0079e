#include "maps/checked_map.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "core/capture.h"
#include "maps/checked_links.h"
#include "maps/cloud.h"
#include "maps/faults.h"
#include "maps/repeat_steps.h"
#include "maps/verify_steps.h"

namespace voxact::detail {
namespace {

IndexMap stacking_links(const SiteSet& repeats, Backend& backend) {
  const bool captures = backend.capture() != nullptr;
  const Row rows = captures ? repeats.bound() : repeats.fetch_rows(backend);
  const Row count = 2 * rows;
  RawLinks raw{count,
               {rows, backend.allocate<Row>(count)},
               {count + (captures ? 1 : 0), backend.allocate<Row>(count)}};
  backend.run(LinkRepeats{repeats.first_rows(), repeats.view(backend).count, rows,
                          raw.sources.row_of.data(), raw.targets.row_of.data()},
              count);
  return CheckedLinks::verify(std::move(raw), backend);
}

}  // namespace

VerifiedMap CheckedMap::verify(RawMap raw, Backend& backend, Clouds clouds) {
  return VerifiedMap(std::shared_ptr<const CheckedMap>(
      new CheckedMap(std::move(raw), std::move(clouds), backend)));
}

Reversal CheckedMap::reverse(const VerifiedMap& map, const Checks& checks, Backend& backend) {
  const RawMap& raw = of(map).raw_;
  const bool repeats = raw.output->has_repeats();
  const bool mirrored = raw.input == raw.output && raw.geometry->is_symmetric();
  if (raw.is_identity() || (mirrored && !repeats)) return {map, true};
  const auto outside = of(map).outside_capture(backend);
  Backend& builder = outside != nullptr ? *outside : backend;
  Geometry back = raw.geometry->reversed(*raw.input, *raw.output, checks);
  // Rows that could repeat a site but do not then sum their offsets as distinct ones do.
  if (mirrored) back.deltas = raw.geometry->deltas;
  // With the outputs' cloud gone there is no cache, and one that lasts for this call stands in.
  std::shared_ptr<Cloud> cloud = of(map).clouds_.output.lock();
  if (cloud == nullptr) cloud = std::make_shared<Cloud>();
  const auto from = [&](const Cloud::Sites& outputs) {
    return cloud->kernel_map(outputs, raw.input, of(map).clouds_.input, back, builder);
  };
  if (!repeats) return {from(raw.output), false};
  if (raw.output->bound() > kMaxRows / 2) {
    checks.fail("got ", raw.output->bound(), " rows with repeats, but the limit is ", kMaxRows / 2);
  }
  const CacheKey key{Cloud::kStacked, raw.output->identity()};
  const VerifiedMap reversed =
      from(cloud->derived(key, [&] { return raw.output->stacked(builder); }));
  const IndexMap stacking =
      cloud->links(key, cloud, [&] { return stacking_links(*raw.output, builder); });
  CheckedLinks::grouped(stacking, builder);
  return {reversed, mirrored, stacking};
}

std::optional<Density> CheckedMap::density() const {
  const std::scoped_lock lock(mutex_);
  return density_;
}

const PairLists* CheckedMap::listed_pairs() const {
  const std::scoped_lock lock(mutex_);
  return pair_lists_ ? &*pair_lists_ : nullptr;
}

std::unique_ptr<Backend> CheckedMap::outside_capture(const Backend& backend) const {
  if (is_captured_ || backend.capture() == nullptr) return nullptr;
  Context context = backend.context();
  context.capture = nullptr;
  return make_backend(context);
}

Row CheckedMap::pair_bound() const {
  if (raw_.children != nullptr) return raw_.children->bound();
  // At one offset, only outputs that repeat a site can share an input.
  const Row rows =
      output().has_repeats() ? output().bound() : std::min(input().bound(), output().bound());
  return static_cast<Row>(std::min(std::int64_t{rows} * volume(), kMaxRows));
}

const PairLists& CheckedMap::pair_lists(Backend& backend, std::optional<Row> most_pairs) const {
  const auto outside = outside_capture(backend);
  Backend& builder = outside != nullptr ? *outside : backend;
  require_passed(builder);
  if (const PairLists* const known = listed_pairs()) return *known;
  if (builder.capture() != nullptr) {
    const Row room = std::clamp(most_pairs.value_or(INT32_MAX), 0, pair_bound());
    PairLists lists = PairLists::capture({layout(builder), output().bound()}, room, builder);
    const std::scoped_lock lock(mutex_);
    return pair_lists_.emplace(std::move(lists));
  }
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
    sources.push_back({map->layout(builder), map->output().bound()});
  std::vector<PairLists> built = PairLists::build(sources, builder);
  for (std::size_t at = 0; at < maps.size(); ++at) {
    const std::scoped_lock lock(maps[at]->mutex_);
    if (!maps[at]->pair_lists_) maps[at]->pair_lists_ = std::move(built[at]);
  }
  return *listed_pairs();
}

CheckedMap::CheckedMap(RawMap raw, Clouds clouds, Backend& backend)
    : raw_(std::move(raw)),
      clouds_(std::move(clouds)),
      stream_(backend.context().stream),
      is_captured_(backend.capture() != nullptr) {
  if (raw_.is_identity()) {
    density_ = {1, 1};
    return;
  }
  const MapLayout layout = raw_.layout();
  const OffsetPlanes planes(layout);
  const auto spacing =
      static_cast<unsigned>(ceil_div(layout.positions, DensitySample::kMostGroups));
  const Row sampled_every = std::max(+kGroupRows, static_cast<Row>(std::bit_ceil(spacing)));
  const MapSides sides = raw_.sides(backend);
  const Bounds& bounds = output().bounds();
  backend.run(CheckEntries{sides, layout, raw_.verdict.data(), planes, sampled_every,
                           !bounds.is_open(), bounds},
              layout.positions, planes.count());
  if (raw_.has_rule()) {
    backend.run(CheckRule{sides, raw_.rule(), layout, raw_.verdict.data()}, output().bound(),
                layout.words);
  }
  fence_ = backend.fence();
  if (backend.capture() != nullptr) backend.capture()->watch(&raw_.verdict.data()->faults);
}

VerifiedLayout CheckedMap::layout(const Backend& backend) const {
  MapLayout layout = {};
  if (raw_.is_identity()) {
    layout.live_rows = output().view(backend).count;
    layout.volume = layout.words = 1;
    layout.identity = true;
  } else {
    fence_->admit(backend, passed_);
    layout = raw_.layout();
  }
  // A map that was built before its rows were counted has more memory than it uses.
  layout.positions = round_up(output().bound(), kTileRows);
  return VerifiedLayout(layout);
}

const Verdict* CheckedMap::pending_verdict(const Backend& backend) const {
  return passed_ || backend.context().stream != stream_ ? nullptr : raw_.verdict.data();
}

void CheckedMap::note_passed(const MapFigures& figures) const {
  if (raw_.children != nullptr) pairs_ = raw_.children->bound() - static_cast<Row>(figures.orphans);
  const std::scoped_lock lock(mutex_);
  density_ = figures.sample.density();
  passed_ = true;
}

std::int64_t CheckedMap::fetch_pairs(Backend& backend) const {
  if (pairs_ < 0 && !raw_.is_identity() && raw_.children == nullptr) {
    const VerifiedLayout checked = layout(backend);
    const auto tally = backend.allocate_zeros<TallyPairs::Tally>(1);
    backend.run(TallyPairs{checked, raw_.verdict.data(), tally.data()},
                std::max(1, checked.positions / kGroupRows), raw_.volume);
    const TallyPairs::Tally found = backend.fetch(tally.data());
    pairs_ = static_cast<std::int64_t>(std::reduce(found.pairs.begin(), found.pairs.end()));
    if (found.faults == 0 && input().is_counted() && output().is_counted()) {
      note_passed(found.figures);
    }
  }
  require_passed(backend);
  return raw_.is_identity() ? output().bound() : pairs_.load();
}

std::vector<Fault> CheckedMap::fetch_faults(Verification level, Backend& backend) const {
  if (raw_.is_identity()) {
    output().fetch_rows(backend);
    passed_ = passed_fully_ = true;
    return {};
  }
  const MapLayout checked = layout(backend);
  Verdict* const verdict = raw_.verdict.data();
  if (level == Verification::kFull) {
    const MapSides sides = raw_.sides(backend);
    backend.run(CheckSites{sides.input, input().first_rows(), verdict}, input().bound());
    if (&input() != &output()) {
      backend.run(CheckSites{sides.output, output().first_rows(), verdict}, output().bound());
    }
    backend.run(CheckComplete{sides, raw_.rule(), checked, verdict},
                std::max(input().bound(), output().has_repeats() ? output().bound() : 0),
                raw_.volume);
  }
  const Verdict found = backend.fetch(verdict);
  std::vector<Fault> faults = faults_in(
      found, {.inputs = input().fetch_rows(backend), .outputs = output().fetch_rows(backend)});
  if (faults.empty()) {
    note_passed(found.figures);
  } else {
    passed_ = false;
  }
  if (level == Verification::kFull) passed_fully_ = faults.empty();
  return faults;
}

void CheckedMap::require_passed(Backend& backend) const {
  const Verification level = backend.context().verification;
  const std::atomic<bool>& passed = level == Verification::kFull ? passed_fully_ : passed_;
  if (backend.capture() != nullptr || passed) return;
  if (level == Verification::kStandard && !(raw_.is_identity() && output().is_counted())) {
    if (const std::shared_ptr<Cloud> cloud = clouds_.input.lock()) cloud->fetch_pending(backend);
    if (passed) return;
  }
  const std::vector<Fault> faults = fetch_faults(level, backend);
  if (!faults.empty()) throw VerificationError(failure_summary(name(), faults));
}

}  // namespace voxact::detail
