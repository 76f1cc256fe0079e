#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "voxact/context.h"
#include "voxact/kernel_map.h"
#include "voxact/tensor.h"

namespace voxact {

enum class Path : std::uint8_t {
  kWgmma,     ///< Fused; Hopper; float16, bfloat16 and float32.
  kMmaSync,   ///< Fused; sm_80 and later; float16, bfloat16 and float32.
  kFallback,  ///< Gather, matrix product, sparse sum (cuBLAS and cuSPARSE on a GPU). It waits.
  kCpu,       ///< Fused, threaded and SIMD.
  kDirect,    ///< Fused, with no matrix unit; for depthwise layers and narrow groups.
};

/// "wgmma", "mma_sync", "fallback", "cpu" or "direct".
VOXACT_API std::string_view path_name(Path path);

enum class Activation : std::uint8_t { kNone, kRelu, kLeakyRelu };

/// What happens to each sum before it is rounded and stored:
///   activation((sum - mean) / sqrt(variance + epsilon) * scale + bias + residual).
/// Absent terms are left out. The vectors are [out channels], in any floating dtype; with all four
/// they are a batch norm in evaluation mode. `residual` is shaped and typed like the output.
struct Epilogue {
  std::optional<ConstTensorView> mean = std::nullopt;
  std::optional<ConstTensorView> variance = std::nullopt;
  double epsilon = 0;
  std::optional<ConstTensorView> scale = std::nullopt;
  std::optional<ConstTensorView> bias = std::nullopt;
  std::optional<ConstTensorView> residual = std::nullopt;
  Activation activation = Activation::kNone;
  double negative_slope = 0.01;
};

struct Convolution {
  ConstTensorView features;  ///< [input rows, in]
  ConstTensorView weights;   ///< [volume, in / groups, out], in the dtype of the features.
  /// [output rows, out] with unit column stride, so it may be a column slice. It shares no element
  /// with an input.
  TensorView out;
  Epilogue epilogue = {};
  /// Forces a path. One that cannot serve the call is an error.
  std::optional<Path> path = std::nullopt;
  /// Lets the fused float32 kernel round its operands to TF32.
  bool allow_tf32 = false;
  /// The tensors have `capacity()` rows in place of the exact counts, which only the device reads.
  /// Fused paths then never wait and can be captured in a CUDA graph. Rows past the count are left
  /// as they are. Call CoordinateMap::wait before you trust the result.
  bool padded = false;
  /// Consecutive runs of input channels, each of which feeds only its own run of output channels.
  int groups = 1;
};

/// Which path ran, and why. `reason` points to static text.
struct PathChoice {
  Path path;
  std::string_view reason;
};

/// out[u] = epilogue(sum_k features[map(k, u)] weights[k]), summed in float32 (float64 for float64)
/// in a fixed order. Unless `padded`, the first use of a map waits for its verdict.
VOXACT_API PathChoice convolve(const VerifiedMap& map, const Convolution& convolution,
                               const Context& context);

/// From the gradient of a convolution's sums, in `features` [output rows, out], to that of its
/// input, in `out` [input rows, in]. `weights` is as `convolve` takes it. This is a convolution on
/// the reversed map, which is built, verified and cached on first use.
VOXACT_API PathChoice input_gradient(const VerifiedMap& map, const Convolution& convolution,
                                     const Context& context);

struct WeightGradient {
  ConstTensorView features;      ///< [input rows, in]
  ConstTensorView out_gradient;  ///< [output rows, out], in the dtype of the features.
  TensorView out;                ///< [volume, in / groups, out], in any floating dtype.
  std::optional<Path> path = std::nullopt;
  bool allow_tf32 = false;
  int groups = 1;
};

/// Sums over the map's pairs in fixed chunks, which are then added in order. Unless a path is
/// forced, narrow layers take kMmaSync on Hopper too. kDirect serves only depthwise layers. The
/// first use of a map waits.
VOXACT_API PathChoice weight_gradient(const VerifiedMap& map, const WeightGradient& call,
                                      const Context& context);

}  // namespace voxact
