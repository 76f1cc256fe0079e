#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "voxact/context.h"
#include "voxact/coordinate_map.h"
#include "voxact/kernel_shape.h"
#include "voxact/tensor.h"

namespace voxact {

namespace detail {
class CheckedMap;
}  // namespace detail

/// Which input row each output row reads at each offset. Only the verifier makes one, it cannot be
/// changed, and kernels take nothing else. Cheap to copy; safe to share between threads and
/// streams.
class VOXACT_API VerifiedMap {
 public:
  /// The number of offsets.
  [[nodiscard]] int volume() const;
  /// The identities of the coordinate maps that it joins.
  [[nodiscard]] std::int64_t input_identity() const;
  [[nodiscard]] std::int64_t output_identity() const;
  /// What errors call this map.
  [[nodiscard]] std::string name() const;

  /// The number of pairs. The first call waits, and reads the verdict in the same wait.
  [[nodiscard]] std::int64_t fetch_pairs(const Context& context) const;

  /// Writes input rows, or -1, to `out`: int32 or int64 [volume, output rows].
  void copy_table(const TensorView& out, const Context& context) const;

 private:
  friend class detail::CheckedMap;
  explicit VerifiedMap(std::shared_ptr<const detail::CheckedMap> map) : map_(std::move(map)) {}

  std::shared_ptr<const detail::CheckedMap> map_;
};

/// Builds, orders and verifies the map from `input` onto `output`, which may be any coordinates of
/// the same dimension. Cached in the cloud of `input`.
///
/// At the standard level it does not wait: a map that fails is disabled on the device, and the
/// first call that waits for it throws VerificationError. A size-1 map from coordinates onto
/// themselves holds no index, so it takes no memory, launches nothing and has no verdict.
VOXACT_API VerifiedMap kernel_map(const CoordinateMap& input, const CoordinateMap& output,
                                  const KernelShape& shape, const Context& context);

}  // namespace voxact
