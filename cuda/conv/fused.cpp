#include "conv/fused.h"

#include <algorithm>
#include <utility>

#include "conv/depthwise.h"

namespace voxact::detail::gpu {
namespace {

int piece_of(const ConstMatrix& matrix, int columns) {
  return matrix.data == nullptr ? kLargestPiece : Operand{matrix, 0, columns}.piece();
}

std::pair<Operand, WeightLayout> weights_for(const ConvProblem& problem, const Tile& tile,
                                             Backend& backend) {
  Operand weights{problem.weights.first, problem.in_channels, problem.out_channels,
                  problem.map.volume, problem.weights.offset_stride};
  if constexpr (VOXACT_HAS_SM90A != 0) {
    if (tile.persistent() && weights.matrix.dtype == DType::kFloat32)
      return {split_weights(weights, !problem.allow_tf32, backend), WeightLayout::kOutIn};
  }
  const bool out_in = weights.matrix.row_stride == 1 && weights.matrix.column_stride != 1;
  if (out_in) {
    std::swap(weights.matrix.row_stride, weights.matrix.column_stride);
    weights.rows = std::exchange(weights.columns, problem.in_channels);
  }
  // A tensor map cannot describe rows that overlap, as those of a broadcast do.
  const bool overlapping = tile.persistent() && weights.matrix.row_stride < weights.columns;
  return {overlapping ? padded_copy(weights, Scratch::kWeights, backend)
                      : streamable(weights, kLargestPiece, Scratch::kWeights, backend),
          out_in ? WeightLayout::kOutIn : WeightLayout::kInOut};
}

std::pair<Buffer<std::byte>, GroupMoments> room_for_moments(const ConvProblem& problem,
                                                            Backend& backend) {
  if (!problem.moments.wanted()) return {};
  const int groups = problem.map.positions / kGroupRows;
  const std::int64_t cells =
      std::int64_t{groups} * round_up(problem.out_channels, GroupMoments::kBand) / 2;
  const Buffer<std::byte> memory = scratch(
      Scratch::kPartials,
      cells * std::int64_t{sizeof(TwoMoments)} + groups * std::int64_t{sizeof(Row)}, backend);
  auto* const moments = reinterpret_cast<TwoMoments*>(memory.data());
  return {memory, {moments, reinterpret_cast<Row*>(moments + cells), groups}};
}

template <class Element>
void launch_on(Path path, const FusedLaunch& launch) {
  if (path == Path::kMmaSync) return launch_mma_sync<Element>(launch);
  if constexpr (VOXACT_HAS_SM90A != 0) {
    if constexpr (sizeof(Element) == 2) {
      if (!launch.tile.persistent()) return launch_wgmma<Element>(launch);
    }
    launch_persistent<Element>(launch);
  }
}

}  // namespace

void convolve_fused(const ConvProblem& problem, const ConvPlan& plan, Backend& backend) {
  const Path path = plan.choice.path;
  if (path == Path::kDirect) return convolve_depthwise(problem, backend);
  const Operand features =
      streamable({problem.features, problem.input_rows, problem.in_channels},
                 plan.tile.kind == TileKind::kPlain ? kLargestPiece : kSmallestPiece,
                 Scratch::kFeatures, backend);
  const auto [weights, layout] = weights_for(problem, plan.tile, backend);
  const int out_piece = std::min(piece_of(problem.out.read_only(), problem.out_channels),
                                 piece_of(problem.epilogue.residual, problem.out_channels));
  const auto [memory, moments] = room_for_moments(problem, backend);
  const FusedLaunch launch{
      .args = {.map = problem.map,
               .features = features.streamed(),
               .weights = weights.streamed(),
               .weight_offset_pitch = weights.bytes(weights.plane_stride),
               .weight_rows = static_cast<int>(weights.rows),
               .output = {problem.out, problem.out_channels, problem.epilogue, out_piece, moments}},
      .tile = plan.tile,
      .layout = layout,
      .allow_tf32 = problem.allow_tf32,
      .backend = backend};
  switch (problem.features.dtype) {
    case DType::kFloat16: launch_on<Float16>(path, launch); break;
    case DType::kBFloat16: launch_on<BFloat16>(path, launch); break;
    default: launch_on<float>(path, launch);
  }
  if (problem.moments.wanted()) combine_group_moments(moments, problem, backend);
}

}  // namespace voxact::detail::gpu
