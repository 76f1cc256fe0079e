#include "runtime/ops/row_operations.h"

#include <array>

namespace voxact::detail {

OperationKinds row_operations() {
  static constexpr auto kKinds = std::to_array<OperationKind>({
      {"union", read_union},
      {"select", read_selection},
      {"top", read_selection},
      {"take", read_take},
      {"end_to_end", read_end_to_end},
      {"place", read_place},
      {"whole", read_groups},
      {"batches", read_groups},
      {"by_batch", read_by_batch},
      {"reduce", read_reduce},
      {"spread", read_spread},
      {"coordinates", read_coordinates},
      {"points_at", read_points_at},
  });
  return kKinds;
}

}  // namespace voxact::detail
