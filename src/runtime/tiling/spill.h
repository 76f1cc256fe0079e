// Records that are kept in memory up to a quota, and past it in a temporary file.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace voxact::detail {

/// It must outlive its shelves. Its file has no name, so nothing is left however the process ends.
class Spill {
 public:
  explicit Spill(std::int64_t quota) : quota_(quota) {}
  Spill(const Spill&) = delete;
  Spill& operator=(const Spill&) = delete;
  ~Spill();

  /// The bytes that it holds in memory.
  [[nodiscard]] std::int64_t resident() const { return resident_; }

 private:
  friend class Shelf;
  class Chunk;

  static constexpr std::int64_t kNoBlock = -1;

  /// Returns the first of the chain of blocks that holds them.
  std::int64_t write(std::span<const std::byte> bytes);
  void read(std::int64_t first, std::span<std::byte> bytes) const;
  void release(std::int64_t first);

  std::int64_t quota_;
  std::int64_t resident_ = 0;
  int file_ = -1;
  /// The file is made of equal blocks, which are used again, so it grows only to the most that is
  /// held at once. For each block, this has the next of its chain.
  std::vector<std::int64_t> next_;
  std::int64_t first_free_ = kNoBlock;
};

/// A list of records, in the order that they came. It is stored in the parts that it was given.
class Shelf {
 public:
  using Visitor = std::function<void(std::span<const double>)>;

  Shelf(Spill& spill, int width) : spill_(&spill), width_(width) {}

  void append(std::span<const double> records);
  [[nodiscard]] std::int64_t size() const { return values_ / width_; }

  void read(const Visitor& visit) const;
  /// The same, and it lets go of each part once it is visited.
  void drain(const Visitor& visit);

 private:
  Spill* spill_;
  int width_;
  std::int64_t values_ = 0;
  std::vector<std::shared_ptr<const Spill::Chunk>> chunks_;
};

}  // namespace voxact::detail
