#include "core/capture.h"

#include <algorithm>
#include <utility>

namespace voxact::detail {

class Capture::Mark final : public Fence {
 public:
  Mark(Capture& capture, std::vector<int> nodes) : capture_(&capture), nodes_(std::move(nodes)) {}

  void admit(const Backend& reader, bool /*finished*/) override {
    if (reader.capture() != capture_) return;
    for (const int node : nodes_) capture_->follow(node);
  }

 private:
  Capture* capture_;
  std::vector<int> nodes_;
};

Capture::Branch::Branch(const Backend& backend) : capture_(backend.capture()) {
  if (capture_ != nullptr) capture_->strands_.emplace_back();
}

Capture::Branch::~Branch() {
  if (capture_ != nullptr) capture_->strands_.pop_back();
}

Buffer<std::byte> Capture::workspace(Scratch use, std::int64_t bytes, Backend& backend) {
  if (strands_.size() > 1) return backend.allocate<std::byte>(bytes);
  Buffer<std::byte>& shared = workspaces_[use];
  if (shared.size() < bytes) shared = backend.allocate<std::byte>(bytes);
  return shared;
}

// Sharing makes branches wait for each other, which the maps of one scan have no time for.
constexpr std::int64_t kLeastShared = (16 << 20) / sizeof(Row);

Buffer<Row> Capture::borrow(std::int64_t size, Backend& backend) {
  const auto found =
      std::ranges::find_if(returned_, [&](const auto& own) { return own.first.size() >= size; });
  if (size < kLeastShared || found == returned_.end()) return backend.allocate<Row>(size);
  Buffer<Row> memory = found->first;
  found->second->admit(backend, false);
  returned_.erase(found);
  return memory;
}

void Capture::give_back(Buffer<Row> memory) {
  if (memory.size() >= kLeastShared) returned_.emplace_back(std::move(memory), fence());
}

std::unique_ptr<Fence> Capture::fence() {
  return std::make_unique<Mark>(*this, strands_.back().last);
}

void Capture::watch(const Word64* alarm) {
  alarms_.push_back(alarm);
  has_alarm_off_branches_ |= strands_.size() == 1;
}

void Capture::join_checks() {
  for (int node = 0; node < std::ssize(is_followed_); ++node) {
    if (is_on_branch_[node] && !is_followed_[node]) follow(node);
  }
  if (!has_alarm_off_branches_) return;
  for (const int node : std::vector(strands_.front().last)) follow(node);
}

void Capture::follow(int node) {
  Strand& strand = strands_.back();
  if (strand.behind.insert(node).second) strand.last.push_back(node);
}

std::vector<int> Capture::add_node() {
  Strand& strand = strands_.back();
  const auto node = static_cast<int>(is_followed_.size());
  is_followed_.push_back(false);
  strand.behind.insert(node);
  is_on_branch_.push_back(strands_.size() > 1);
  for (const int before : strand.last)
    is_followed_[before] = is_followed_[before] || is_on_branch_[node];
  return std::exchange(strand.last, {node});
}

Buffer<std::byte> scratch(Scratch use, std::int64_t bytes, Backend& backend) {
  Capture* const capture = backend.capture();
  return capture != nullptr ? capture->workspace(use, bytes, backend)
                            : backend.allocate<std::byte>(bytes);
}

OwnedMatrix scratch_matrix(Scratch use, DType dtype, std::int64_t rows, std::int64_t columns,
                           Backend& backend) {
  const Buffer<std::byte> memory = scratch(use, rows * columns * size_of(dtype), backend);
  return {memory, {memory.data(), dtype, columns, 1}};
}

}  // namespace voxact::detail
