#include "fence.h"

#include <atomic>
#include <map>

#include "core/fork.h"
#include "launch.h"
#include "runtime.h"

namespace voxact::detail::gpu {
namespace {

using Event = Owned<CUevent_st, cudaEventDestroy>;

Event make_event(int device) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return {event, {device}};
}

/// What another stream has queued on a guarded object. Its event is recorded as each call ends,
/// since by the time the object goes, that stream may be destroyed or being captured.
class Visits {
 public:
  Visits(int device, cudaStream_t stream)
      : device_(device), stream_(stream), done_(make_event(device)) {}

  void begin() { ++running_; }

  void end() {
    when_cuda_is_up(device_, [this] { cudaEventRecord(done_.get(), stream_); });
    --running_;
  }

  void wait() const {
    when_cuda_is_up(device_, [this] {
      if (running_ > 0) cudaEventRecord(done_.get(), stream_);
      cudaEventSynchronize(done_.get());
    });
  }

 private:
  int device_;
  cudaStream_t stream_;
  Event done_;
  std::atomic<int> running_ = 0;
};

class EventFence final : public Fence {
 public:
  explicit EventFence(const Backend& backend)
      : device_(backend.context().device.index),
        home_(stream_of(backend)),
        built_(make_event(device_)) {
    check(cudaEventRecord(built_.get(), home_), "recording an event");
  }

  ~EventFence() override {
    // The memory is about to go back to the home stream, which knows nothing of the others' work.
    // A wait for the whole device would break a capture on any stream.
    for (const auto& [stream, visits] : visits_) visits->wait();
  }

  void admit(const Backend& reader, bool finished) override {
    auto* const stream = stream_of(reader);
    if (stream == home_) return;
    if (!finished) check(cudaStreamWaitEvent(stream, built_.get()), "waiting for a map");
    // A capture runs nothing. Whoever replays it keeps the object alive, as they do its tensors.
    if (is_being_captured(stream)) return;
    const std::shared_ptr<Visits> visits = visits_of(stream);
    visits->begin();
    reader.hold({nullptr, [visits](void*) { visits->end(); }});
  }

 private:
  std::shared_ptr<Visits> visits_of(cudaStream_t stream) {
    // A new stream may take the address of one that was destroyed with work still queued.
    unsigned long long id = 0;
    check(cudaStreamGetId(stream, &id), "querying the stream");
    const std::scoped_lock lock(mutex_);
    auto found = visits_.find(id);
    if (found == visits_.end())
      found = visits_.emplace(id, std::make_shared<Visits>(device_, stream)).first;
    return found->second;
  }

  int device_;
  cudaStream_t home_;
  Event built_;
  Mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<Visits>> visits_;
};

}  // namespace

std::unique_ptr<Fence> make_event_fence(const Backend& backend) {
  return std::make_unique<EventFence>(backend);
}

}  // namespace voxact::detail::gpu
