#include "core/recording.h"

#include <utility>

namespace voxact::detail {

class Recording::Mark final : public Fence {
 public:
  Mark(Recording& recording, std::vector<int> nodes)
      : recording_(recording), nodes_(std::move(nodes)) {}

  void admit(void* /*stream*/, bool /*finished*/) override {
    for (const int node : nodes_) recording_.follow(node);
  }

 private:
  Recording& recording_;
  std::vector<int> nodes_;
};

Recording::Branch::Branch(const Backend& backend) : recording_(backend.recording()) {
  if (recording_ != nullptr) recording_->strands_.emplace_back();
}

Recording::Branch::~Branch() {
  if (recording_ != nullptr) recording_->strands_.pop_back();
}

std::shared_ptr<void> Recording::allocate(std::size_t bytes, Device device, void* stream) {
  return memory_.emplace_back(upstream_->allocate(bytes, device, stream));
}

std::unique_ptr<Fence> Recording::fence() {
  return std::make_unique<Mark>(*this, strands_.back().last);
}

void Recording::join() {
  for (int node = 0; node < std::ssize(is_followed_); ++node) {
    if (!is_followed_[node]) follow(node);
  }
}

void Recording::follow(int node) {
  Strand& strand = strands_.back();
  if (strand.behind.insert(node).second) strand.last.push_back(node);
}

std::vector<int> Recording::add_node() {
  Strand& strand = strands_.back();
  const auto node = static_cast<int>(is_followed_.size());
  is_followed_.push_back(false);
  strand.behind.insert(node);
  for (const int before : strand.last) is_followed_[before] = true;
  return std::exchange(strand.last, {node});
}

}  // namespace voxact::detail
