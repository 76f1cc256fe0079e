// An allocator that holds a session's tiles to a limit, whatever operations the model has.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "voxact/context.h"

namespace voxact::detail {

class Meter final : public Allocator {
 public:
  /// It takes memory from where `context` does.
  explicit Meter(const Context& context);

  /// Throws OutOfMemory rather than pass the limit.
  std::shared_ptr<void> allocate(std::size_t bytes, Device device, void* stream) override;

  /// Also starts a new peak.
  void set_limit(std::int64_t bytes);
  [[nodiscard]] std::int64_t held() const { return *held_; }
  [[nodiscard]] std::int64_t peak() const { return peak_; }

 private:
  std::shared_ptr<Allocator> source_;
  bool maps_pages_;
  std::shared_ptr<std::atomic<std::int64_t>> held_ = std::make_shared<std::atomic<std::int64_t>>();
  std::int64_t limit_ = 0;
  std::int64_t peak_ = 0;
};

/// Memory that goes back to the system when it is freed. The heap would keep it resident, in holes
/// that the next tile's sizes do not fit.
std::shared_ptr<void> map_pages(std::size_t bytes);

}  // namespace voxact::detail
