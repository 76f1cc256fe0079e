#include "maps/cloud.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "maps/checked_map.h"
#include "maps/verify_steps.h"

namespace voxact::detail {
namespace {

std::vector<GatherOutcomes::Outcome> fetch_outcomes(
    const std::vector<GatherOutcomes::Source>& sources, Backend& backend) {
  const auto outcomes = backend.allocate<GatherOutcomes::Outcome>(std::ssize(sources));
  GatherOutcomes step = {};
  for (std::int64_t first = 0; first < outcomes.size(); first += std::ssize(step.sources)) {
    const std::int64_t count = std::min(outcomes.size() - first, std::ssize(step.sources));
    std::copy_n(sources.begin() + first, count, step.sources.begin());
    step.outcomes = outcomes.data() + first;
    backend.run(step, count);
  }
  return backend.fetch_all(outcomes);
}

}  // namespace

CoordinateMap Cloud::found(Sites sites) { return {std::make_shared<Cloud>(), std::move(sites)}; }

CoordinateMap Cloud::handle(Sites sites) { return {shared_from_this(), std::move(sites)}; }

Cloud::Sites Cloud::derived(CacheKey key, const std::function<Sites()>& build) {
  return coordinates_.get(std::move(key), weak_from_this(), build);
}

IndexMap Cloud::links(CacheKey key, const std::weak_ptr<Cloud>& output_cloud,
                      const std::function<IndexMap()>& build) {
  return links_.get(std::move(key), output_cloud, build);
}

VerifiedMap Cloud::kernel_map(const Sites& input, const Sites& output,
                              const std::weak_ptr<Cloud>& output_cloud, const Geometry& geometry,
                              Backend& backend) {
  CacheKey key{kListed, input->identity(), output->identity()};
  append(key, geometry.rule);
  key.insert(key.end(), geometry.deltas.begin(), geometry.deltas.end());
  return kernels_.get(std::move(key), output_cloud, [&] {
    return CheckedMap::verify(build_map(input, output, geometry, backend), backend,
                              {weak_from_this(), output_cloud});
  });
}

void Cloud::fetch_pending(Backend& backend) {
  const std::vector<Sites> levels = coordinates_.all();
  const std::vector<VerifiedMap> kernels = kernels_.all();
  std::vector<const SiteSet*> sets;
  std::vector<const CheckedMap*> maps;
  std::vector<GatherOutcomes::Source> verdicts;
  const auto count = [&](const SiteSet& sites) {
    if (!sites.is_counted() && std::ranges::count(sets, &sites) == 0) sets.push_back(&sites);
  };
  for (const Sites& sites : levels) count(*sites);
  for (const VerifiedMap& verified : kernels) {
    const CheckedMap& map = CheckedMap::of(verified);
    const Verdict* const verdict = map.pending_verdict(backend);
    if (verdict == nullptr) continue;
    maps.push_back(&map);
    verdicts.push_back({nullptr, verdict});
    count(map.input());
    count(map.output());
  }
  if (sets.size() + maps.size() <= 1) {
    // One needs no gathering.
    for (const SiteSet* sites : sets) sites->fetch_rows(backend);
    for (const CheckedMap* map : maps)
      std::ignore = map->fetch_faults(Verification::kStandard, backend);
    return;
  }

  std::vector<GatherOutcomes::Source> sources;
  sources.reserve(sets.size() + maps.size());
  for (const SiteSet* sites : sets) sources.push_back({sites->view(backend).count, nullptr});
  sources.insert(sources.end(), verdicts.begin(), verdicts.end());
  const std::vector<GatherOutcomes::Outcome> outcomes = fetch_outcomes(sources, backend);
  for (std::size_t at = 0; at < sets.size(); ++at) sets[at]->note_rows(outcomes[at].count);
  for (std::size_t at = 0; at < maps.size(); ++at) {
    const GatherOutcomes::Outcome& outcome = outcomes[sets.size() + at];
    if (outcome.faults == 0) maps[at]->note_passed(outcome.figures);
  }
}

void Cloud::require_passed(Backend& backend) {
  for (const VerifiedMap& map : kernels_.all()) CheckedMap::of(map).require_passed(backend);
}

void check_sides(const CoordinateMap& input, const CoordinateMap& output, const Checks& checks) {
  checks.on_device("the input coordinates", input.device());
  checks.on_device("the output coordinates", output.device());
  if (input.dimension() != output.dimension()) {
    checks.fail("the input coordinates have ", input.dimension(),
                " spatial axes but the output coordinates have ", output.dimension());
  }
}

}  // namespace voxact::detail
