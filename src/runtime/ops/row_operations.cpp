#include "runtime/operation.h"

namespace voxact::detail {

OperationKinds row_operations() { return {}; }

}  // namespace voxact::detail
