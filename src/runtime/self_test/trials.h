// One trial for each family of kernels. Sizes are large enough for several blocks of each kernel.
#pragma once

#include "runtime/self_test/bench.h"
#include "voxact/convolution.h"

namespace voxact::detail {

constexpr bool uses_tensor_cores(Path path) {
  return path == Path::kWgmma || path == Path::kMmaSync;
}

/// Every tile of `path`, its epilogue, and both gradients.
void try_convolutions(Bench& bench, Path path);
void try_pooling(Bench& bench);
void try_norms(Bench& bench);

/// Coordinates, kernel maps and the verifier.
void try_maps(Bench& bench);
/// Voxels, interpolation and the voxel generator.
void try_points(Bench& bench);
/// Segment reductions and sparse products.
void try_index_lists(Bench& bench);

/// A model in a session, which on most GPUs is a CUDA graph.
void try_model(Bench& bench);
/// The same, for masks, rankings, unions, sums over rows and dense grids.
void try_choices_and_grids(Bench& bench);
/// Both passes of a training step, as `voxact.accelerate` runs them.
void try_training(Bench& bench);

}  // namespace voxact::detail
