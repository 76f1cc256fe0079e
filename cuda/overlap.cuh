// On Hopper, a kernel of a graph can be launched while the one before it still runs.
#pragma once

namespace voxact::detail::gpu {

/// Waits until the earlier kernels have finished and their writes show, and lets the next one be
/// launched. In a kernel with Start::kEarly, each thread calls this before it touches global memory
/// or returns.
__device__ __forceinline__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace voxact::detail::gpu
