#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "voxact/model.h"

namespace voxact::cli {

/// A code for each class, from the words of --codes: either CLASS=CODE for each, with a class's
/// name or index, or bare codes in the order of the classes. None if there are no words.
std::vector<std::int32_t> codes_for(const ModelInfo& model, const std::vector<std::string>& words);

}  // namespace voxact::cli
