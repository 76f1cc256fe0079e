#include "runtime/operation.h"

namespace voxact::detail {

OperationKinds grid_operations() { return {}; }

}  // namespace voxact::detail
