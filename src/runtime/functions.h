// The names that a model's file has for what it can do to each row alone.
#pragma once

#include <string_view>

#include "ops/function_steps.h"

namespace voxact::detail {

struct RowFunction {
  std::string_view name;
  Function kind;
  int parameters = 0;
};

/// Null if there is none of that name.
const RowFunction* find_function(std::string_view name);

}  // namespace voxact::detail
