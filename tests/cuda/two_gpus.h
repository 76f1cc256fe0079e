// A stand-in for the CUDA runtime on a machine with two GPUs, linked in its place. Memory is the
// host's, and kernels are counted but not run.
#pragma once

#include <string>
#include <vector>

namespace voxact::test {

struct TwoGpus {
  int current = 0;
  /// Where all work belongs.
  int home = 1;
  void* stream = nullptr;
  /// What every coordinate map is said to hold, since no kernel counts.
  int rows = 0;
  /// The second GPU is then of an architecture that the build has no code for.
  bool too_new = false;

  int launches = 0;
  int live_allocations = 0;
  /// The calls that were made on another device or stream.
  std::vector<std::string> strays = {};
};

TwoGpus& two_gpus();

}  // namespace voxact::test
