// A session's memory for matrices. Values whose lives do not overlap share it.
#pragma once

#include <cstddef>
#include <map>
#include <vector>

#include "core/backend.h"

namespace voxact::detail {

class MatrixPool {
 public:
  /// The smallest free block that has `bytes`, or a new one from `backend`, which runs. With
  /// `exact`, no block is ever replaced, so a capture can keep their addresses.
  std::byte* take(std::int64_t bytes, bool exact, Backend& backend);
  /// Does nothing for memory that is not its own.
  void give_back(const std::byte* memory);
  void give_back_all();

 private:
  std::multimap<std::int64_t, Buffer<std::byte>> free_;  ///< By size.
  std::map<const std::byte*, Buffer<std::byte>> taken_;
};

}  // namespace voxact::detail
