// Runs any step with a thread per item.
#pragma once

#include "launchers.h"

namespace voxact::detail::gpu {

template <int kThreads, class Body>
__global__ void __launch_bounds__(kThreads)
    run_step(const __grid_constant__ Body body, std::int64_t items) {
  const std::int64_t item = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (item < items) body(item, static_cast<int>(blockIdx.y));
}

template <int kThreads, class List>
bool launch_any(const Step& step, std::int64_t items, int planes, const Backend& backend) {
  const dim3 grid(static_cast<unsigned>(ceil_div(items, kThreads)), planes);
  return List::visit(step, [&]<class Body>(const Body& body) {
    launch(run_step<kThreads, Body>, {"a step", grid, kThreads}, backend, body, items);
  });
}

}  // namespace voxact::detail::gpu
