#include "runtime/field_scales.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>

#include "core/checks.h"
#include "io/fields.h"
#include "runtime/tiling/box.h"

namespace voxact::detail {
namespace {

double reach(FieldRange range) { return std::max(std::abs(range.low), std::abs(range.high)); }

/// The top of the usual scale that is nearest by ratio.
double full_scale(FieldRange range) {
  return std::ranges::min({1.0, 255.0, 65535.0}, {},
                          [&](double top) { return std::abs(std::log(top / reach(range))); });
}

}  // namespace

bool has_scale(const std::string& field) {
  constexpr std::array kScaled{"intensity", "red", "green", "blue", "nir"};
  return std::ranges::count(kScaled, usual_names({field})[0]) > 0;
}

std::optional<FieldRange> range_of(std::vector<double> values) {
  std::erase(values, 0.0);
  if (values.empty()) return std::nullopt;
  const auto at = [&](std::int64_t rank) {
    std::ranges::nth_element(values, values.begin() + rank);
    return values[rank];
  };
  // Reflectors return thousands of times the intensity of the rest of a scan.
  const std::int64_t outliers = std::ssize(values) / 100;
  return FieldRange{at(outliers), at(std::ssize(values) - 1 - outliers)};
}

void ValueSample::add(double value) {
  constexpr std::uint64_t kMost = 1 << 17;
  if (value == 0) return;
  if (++seen_ <= kMost) return values_.push_back(value);
  // A reservoir, with a fixed sequence in place of chance.
  const double chance = static_cast<double>(scattered(seen_) >> 11) * 0x1p-53;
  const auto slot = static_cast<std::uint64_t>(chance * static_cast<double>(seen_));
  if (slot < kMost) values_[slot] = value;
}

bool on_another_scale(FieldRange cloud, FieldRange example) {
  // A scene can be dark on any scale, so there is more room below than above.
  return reach(cloud) > 16 * reach(example) || 50 * reach(cloud) < reach(example);
}

std::string in_words(FieldRange range) {
  return text(std::setprecision(5), range.low, " to ", range.high);
}

std::string likely_factor(FieldRange cloud, FieldRange example) {
  double factor = full_scale(example) / full_scale(cloud);
  if (on_another_scale({cloud.low * factor, cloud.high * factor}, example))
    factor = reach(example) / reach(cloud);
  return factor < 1 ? text(std::setprecision(5), "1/", 1 / factor)
                    : text(std::setprecision(5), factor);
}

}  // namespace voxact::detail
