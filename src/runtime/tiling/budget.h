// How a call shares out the memory that it may take.
#pragma once

#include <cstdint>
#include <string>

#include "voxact/model.h"

namespace voxact::detail {

/// In bytes.
struct Budget {
  std::int64_t host;    ///< For a tile and for `spill` together.
  std::int64_t device;  ///< For a tile on a GPU.
  std::int64_t spill;   ///< For points that wait their turn. The rest of them go to a file.
  std::int64_t buffer;  ///< For one read or write: some whole blocks of that file.
  std::string in_words;
};

/// What is taken before the call plans anything.
struct MemoryInUse {
  std::int64_t by_weights;  ///< On the host, and again on a GPU.
  std::int64_t by_source;   ///< On the host.
  std::int64_t by_session;  ///< On its device, which the call may reuse.
};

/// Throws OutOfMemory if the options leave no room for a tile.
Budget budget_of(const LabelOptions& options, Device device, MemoryInUse used);

}  // namespace voxact::detail
