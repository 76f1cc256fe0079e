// Fields that sensors and formats store on different scales, such as 0 to 1 and 0 to 255.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "voxact/model.h"

namespace voxact::detail {

/// Whether a field is an intensity or a colour, under any of its names.
VOXACT_API bool has_scale(const std::string& field);

/// Absent if every value is 0, which is the same on every scale.
VOXACT_API std::optional<FieldRange> range_of(std::vector<double> values);

/// A field's values that are not 0: all of a scan's, and an even sample of a larger scene's.
class ValueSample {
 public:
  void add(double value);
  [[nodiscard]] const std::vector<double>& values() const { return values_; }

 private:
  std::vector<double> values_;
  std::uint64_t seen_ = 0;
};

/// Whether two ranges differ by more than a bright scene and a dark one do.
bool on_another_scale(FieldRange cloud, FieldRange example);

/// "0.01 to 0.99".
std::string in_words(FieldRange range);

/// The factor that most likely brings a cloud to the example's scale, such as "1/255".
std::string likely_factor(FieldRange cloud, FieldRange example);

}  // namespace voxact::detail
