// A stand-in for the CUDA runtime on a machine with two GPUs, linked in its place. Memory is the
// host's, and kernels are counted but not run.
#pragma once

#include <set>
#include <string>
#include <vector>

namespace voxact::test {

struct TwoGpus {
  /// The GPU whose context is current, or -1 on a thread that has not used CUDA.
  int current = 0;
  /// Where all work belongs.
  int home = 1;
  void* stream = nullptr;
  /// What every coordinate map is said to hold, since no kernel counts.
  int rows = 0;
  /// The second GPU is then of an architecture that the build has no code for.
  bool too_new = false;
  bool has_pools = true;
  /// 0 for none. The runtime starts only with one of its own major version or later.
  int driver_version = 99'000;
  /// A second stream that may be given work.
  void* visitor = nullptr;
  /// Whether a graph is being captured on some stream, in the mode that binds all threads.
  bool capturing = false;

  int launches = 0;
  int live_allocations = 0;
  std::set<int> contexts = {};  ///< The GPUs on which one was created.
  /// The streams whose work the host has waited for through an event.
  std::vector<void*> awaited = {};
  /// The calls that were made on another device or stream, or that would break a capture.
  std::vector<std::string> strays = {};
};

TwoGpus& two_gpus();

}  // namespace voxact::test
