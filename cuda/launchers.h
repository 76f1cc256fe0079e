// What the .cu files offer to the back end. Each queues work on the back end's stream.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "launch.h"

namespace voxact::detail::gpu {

/// Each returns false for a step that is not in its list.
bool launch_step(const Step& step, std::int64_t items, int planes, const Backend& backend);
bool launch_feature_step(const Step& step, std::int64_t items, int planes, const Backend& backend);
bool launch_norm_step(const Step& step, std::int64_t items, int planes, const Backend& backend);
bool launch_function_step(const Step& step, std::int64_t items, int planes, const Backend& backend);
bool launch_row_step(const Step& step, std::int64_t items, int planes, const Backend& backend);
bool launch_grid_step(const Step& step, std::int64_t items, int planes, const Backend& backend);

/// Returns false unless it is one of the norms' steps that have a faster kernel for such tensors.
bool launch_norm_rows(const Step& step, std::int64_t items, const Backend& backend);

/// What one launch of launch_upload carries.
inline constexpr std::size_t kInlineUploadBytes = 2048;
/// Carries the bytes in a kernel's arguments, which a CUDA graph keeps by value.
void launch_upload(void* to, const void* from, std::size_t bytes, const Backend& backend);
/// For a graph, which holds only kernels.
void launch_clear(void* memory, std::size_t bytes, const Backend& backend);

/// Fails if this build has no code that the current device can run.
cudaError_t query_loaded_code(cudaFuncAttributes& attributes);

void launch_inclusive_scan(Row* values, Row count, Backend& backend);
void launch_column_sums(const ColumnTerm& term, Row rows, int packs, Backend& backend);
/// `keying` is null if the keys are written.
void launch_counting_pass(const CountingPass& pass, const KeyRows* keying, Backend& backend);

}  // namespace voxact::detail::gpu
