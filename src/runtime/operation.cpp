#include "runtime/operation.h"

#include <algorithm>

namespace voxact::detail {

Cloud::Sites Operation::build(const Node& node, Run& /*run*/, Row /*most_rows*/,
                              Backend& /*backend*/) const {
  throw Error(text(node.name, " makes no rows; this is a fault in Voxact"));
}

PaddedRows Operation::list(const Node& node, Run& /*run*/, Row /*most_rows*/,
                           Backend& /*backend*/) const {
  throw Error(text(node.name, " lists no rows; this is a fault in Voxact"));
}

void Operation::explain(const Node& node, std::int64_t item, Run& /*run*/) const {
  throw InvalidArgument(text("run: ", node.name, " cannot take row ", item));
}

void Operation::queue(const Node& node, const Pass& /*pass*/, Run& /*run*/) const {
  throw Error(text(node.name, " has no pass of its own; this is a fault in Voxact"));
}

void Operation::derive(const Node& node, const Pass& /*pass*/, int /*gradient*/,
                       Backward& /*backward*/) const {
  throw InvalidArgument(text("the operation ", node.name, " has no gradient in a recorded graph"));
}

const OperationKind* find_operation(std::string_view name) {
  for (const OperationKinds kinds : {site_operations(), layer_operations(), move_operations(),
                                     norm_operations(), column_operations(), function_operations(),
                                     row_operations(), grid_operations(), voxel_operations()}) {
    const auto found = std::ranges::find(kinds, name, &OperationKind::name);
    if (found != kinds.end()) return &*found;
  }
  return nullptr;
}

}  // namespace voxact::detail
