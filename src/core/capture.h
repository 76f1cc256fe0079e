// Work that is listed once and run many times, with no wait inside it. On a GPU, a CUDA graph.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "core/backend.h"

namespace voxact::detail {

/// What a workspace holds. An operation that needs several at once gives each its own use.
enum class Scratch : std::uint8_t { kPartials, kTotals, kFeatures, kGradients, kWeights, kStacked };

/// A call whose context has this as its `capture` adds its work here in place of running it. All
/// that it allocates lasts as long as this does, and what it uploads is uploaded once, at once.
///
/// No check can wait for its verdict. It must stop whatever would follow a bad index, on the
/// device, and leave an alarm for whoever replays the work.
class Capture {
 public:
  /// While it lives, work that `backend` captures follows only the fences that it is admitted by.
  class Branch {
   public:
    explicit Branch(const Backend& backend);
    ~Branch();
    Branch(const Branch&) = delete;
    Branch& operator=(const Branch&) = delete;

   private:
    Capture* capture_;
  };

  virtual ~Capture() = default;

  void keep(std::shared_ptr<void> memory) { memory_.push_back(std::move(memory)); }
  /// Memory that only one operation needs. Operations outside any branch run in turn, so they
  /// share it.
  Buffer<std::byte> workspace(Scratch use, std::int64_t bytes, Backend& backend);
  /// Memory that a branch needs until it calls `give_back`. A later branch may then borrow it, and
  /// follows this one from that point.
  Buffer<Row> borrow(std::int64_t size, Backend& backend);
  void give_back(Buffer<Row> memory);

  /// What `make_backend` gives for a context that captures here.
  virtual std::unique_ptr<Backend> backend(const Context& context) = 0;
  /// Queues all the work on a back end that does not capture. Nothing can be added afterwards.
  virtual void replay(Backend& backend) = 0;

  /// It orders only this capture's work. Whoever replays another one does so after this.
  std::unique_ptr<Fence> fence();
  /// Makes the next work follow all that may raise an alarm. That leaves out the work outside the
  /// branches, unless some of it has one.
  void join_checks();
  /// Marks the point that `download_early` waits for. It is the last that is captured.
  virtual void signal() {}
  /// After `replay`: reads what was written before the signal, while later work may still run.
  virtual void download_early(void* to, const void* from, std::size_t bytes, Backend& backend) {
    backend.download(to, from, bytes);
  }

  template <class T>
  std::vector<T> fetch_early(const Buffer<T>& from, Backend& backend) {
    std::vector<T> values(from.size());
    if (!values.empty())
      download_early(values.data(), from.data(), values.size() * sizeof(T), backend);
    return values;
  }

  /// A word that each replay leaves at 0 unless a check fails.
  void watch(const Word64* alarm);
  [[nodiscard]] const std::vector<const Word64*>& alarms() const { return alarms_; }

 protected:
  /// Returns the nodes that the new one follows. They are numbered from 0 as they are added.
  std::vector<int> add_node();

 private:
  class Mark;

  struct Strand {
    std::vector<int> last = {};  ///< What the next node follows.
    std::set<int> behind = {};   ///< Nodes that need no further edge.
  };

  void follow(int node);

  std::vector<std::shared_ptr<void>> memory_;
  std::map<Scratch, Buffer<std::byte>> workspaces_;
  std::vector<std::pair<Buffer<Row>, std::unique_ptr<Fence>>> returned_;
  std::vector<const Word64*> alarms_;
  std::vector<Strand> strands_{1};
  /// By node: whether a branch has it, and whether a node of a branch follows it.
  std::vector<bool> is_on_branch_;
  std::vector<bool> is_followed_;
  bool has_alarm_off_branches_ = false;
};

/// Uninitialised memory for one operation: the capture's workspace, or new if there is no capture.
Buffer<std::byte> scratch(Scratch use, std::int64_t bytes, Backend& backend);
OwnedMatrix scratch_matrix(Scratch use, DType dtype, std::int64_t rows, std::int64_t columns,
                           Backend& backend);

}  // namespace voxact::detail
