#include "runtime/tiling/budget.h"

#include <algorithm>
#include <iomanip>

#include "core/free_memory.h"
#include "io/file.h"

namespace voxact::detail {
namespace {

std::string size_text(std::int64_t bytes) {
  auto amount = static_cast<double>(bytes) / 1024;
  const char* unit = "KMG";
  for (; amount >= 1000 && unit[1] != '\0'; ++unit) amount /= 1024;
  return text(std::setprecision(4), amount, ' ', *unit, "iB");
}

/// An eighth is kept for buffers, for the allocator's rounding and for the rest of the process.
std::int64_t usable(std::int64_t limit, std::int64_t taken, const char* by_what) {
  const std::int64_t left = limit - limit / 8 - taken;
  if (left > 0) return left;
  throw OutOfMemory(text(size_text(limit), " of memory leaves no room for a tile beside the ",
                         size_text(taken), " of ", by_what, "; allow more memory"));
}

}  // namespace

Budget budget_of(const LabelOptions& options, Device device, MemoryInUse used) {
  for (const auto& [name, limit] : {std::pair("memory", options.memory),
                                    {"device_memory", options.device_memory},
                                    {"tile_points", options.tile_points}}) {
    if (limit.value_or(1) < 1) refuse(name, " must be positive, not ", limit.value_or(1));
  }
  const bool on_gpu = device != Device::cpu();
  const std::int64_t weights = used.by_weights;
  const char* const of_weights = "the model's weights";

  // What is free does not include what is already taken, and a limit does.
  const std::int64_t host =
      options.memory ? *options.memory : free_host_memory() + (on_gpu ? 0 : used.by_session);
  Budget budget{};
  budget.host = usable(
      host, options.memory ? weights + used.by_source : 0,
      used.by_source > 0 ? "the model and the cloud, whose format is read whole" : of_weights);
  budget.spill = budget.host / (on_gpu ? 2 : 16);
  budget.buffer = std::clamp<std::int64_t>(budget.host >> 25, 1, 32) << 15;
  budget.in_words = size_text(host) + " of memory";
  if (!on_gpu) return budget;

  const std::int64_t free = free_gpu_memory(device.index) + used.by_session + weights;
  const std::int64_t own =
      options.device_memory.value_or(std::min(options.memory.value_or(free), free));
  budget.device = usable(own, weights, of_weights);
  budget.in_words += text(" on the host and ", size_text(own), " on ", device);
  return budget;
}

}  // namespace voxact::detail
