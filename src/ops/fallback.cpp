#include "ops/fallback.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/copy_steps.h"
#include "ops/fallback_steps.h"

namespace voxact::detail {
namespace {

/// A run of groups whose pairs fit the workspace.
struct Chunk {
  Row first_group;
  Row groups;
  std::vector<Row> offset_starts;  ///< Where each offset's pairs begin; last, the total.
  Row most_pairs = 0;              ///< Of one offset.
};

/// cuBLAS has no bfloat16 product on the cards that need this path most.
DType operand_of(DType dtype) { return dtype == DType::kBFloat16 ? DType::kFloat32 : dtype; }

/// Sums a convolution by position, a chunk of pairs at a time.
class PairSums {
 public:
  PairSums(const ConvProblem& problem, Row rows, std::int64_t workspace, Backend& backend)
      : problem_(problem),
        backend_(backend),
        operand_(operand_of(problem.features.dtype)),
        accumulator_(accumulator_of(problem.features.dtype)),
        groups_(round_up(rows, kTileRows) / kGroupRows),
        present_(backend.allocate<Word64>(std::int64_t{groups_} * problem.map.volume)) {
    backend.run(FindPresent{problem.map, present_.data()}, groups_, problem.map.volume);
    plan_chunks(backend.fetch_all(present_), workspace);
  }

  /// [positions, out channels]. With `magnitudes`, of the terms' absolute values.
  OwnedMatrix sum(bool magnitudes) {
    const std::int64_t in = problem_.in_channels;
    const std::int64_t out = problem_.out_channels;
    const OwnedMatrix weights = backend_.allocate_matrix(operand_, problem_.map.volume * in, out);
    backend_.run(CopyMatrices{.from = problem_.weights.first,
                              .to = weights.matrix,
                              .columns = out,
                              .from_plane_stride = problem_.weights.offset_stride,
                              .to_plane_stride = in * out,
                              .magnitudes = magnitudes},
                 in * out, problem_.map.volume);
    OwnedMatrix sums =
        backend_.allocate_matrix(accumulator_, std::int64_t{groups_} * kGroupRows, out);
    backend_.zero(sums.memory.data(), sums.memory.size());
    for (const Chunk& chunk : chunks_) {
      if (chunk.offset_starts.back() > 0) add(chunk, weights.matrix, sums.matrix, magnitudes);
    }
    return sums;
  }

 private:
  void plan_chunks(const std::vector<Word64>& present, std::int64_t workspace) {
    const std::int64_t volume = problem_.map.volume;
    const std::int64_t pair_bytes = std::int64_t{problem_.in_channels} * size_of(operand_) +
                                    std::int64_t{problem_.out_channels} * size_of(accumulator_) +
                                    std::int64_t{sizeof(Row)};
    std::int64_t bytes = 0;
    for (Row group = 0; group < groups_; ++group) {
      std::int64_t own = volume * kGroupRows * std::int64_t{sizeof(Row)};
      for (int offset = 0; offset < volume; ++offset)
        own += count_bits(present[group * volume + offset]) * pair_bytes;
      if (group == 0 || bytes + own > workspace) {
        chunks_.push_back({group, 0, {0}});
        bytes = 0;
      }
      ++chunks_.back().groups;
      bytes += own;
    }
    std::vector<Row> first_rank(present.size());
    for (Chunk& chunk : chunks_) {
      for (int offset = 0; offset < volume; ++offset) {
        Row pairs = 0;
        for (Row group = chunk.first_group; group < chunk.first_group + chunk.groups; ++group) {
          first_rank[group * volume + offset] = pairs;
          pairs += count_bits(present[group * volume + offset]);
        }
        chunk.offset_starts.push_back(chunk.offset_starts.back() + pairs);
        chunk.most_pairs = std::max(chunk.most_pairs, pairs);
      }
    }
    first_rank_ = backend_.to_device(first_rank);
  }

  void add(const Chunk& chunk, const Matrix& weights, const Matrix& sums, bool magnitudes) {
    const Row pairs = chunk.offset_starts.back();
    const Row positions = chunk.groups * kGroupRows;
    const int volume = problem_.map.volume;
    const int in = problem_.in_channels;
    const int out = problem_.out_channels;
    const auto offset_starts = backend_.to_device(chunk.offset_starts);
    const auto members = backend_.allocate<Row>(positions);
    const OwnedMatrix ones = backend_.allocate_matrix(accumulator_, positions, 1);
    const auto input_of = backend_.allocate<Row>(pairs);
    PairChunk lists{.present = present_.data(),
                    .first_rank = first_rank_.data(),
                    .offset_starts = offset_starts.data(),
                    .first_position = chunk.first_group * kGroupRows,
                    .positions = positions,
                    .starts = nullptr,
                    .members = members.data(),
                    .ones = ones.matrix,
                    .input_of = input_of.data()};
    const auto starts = backend_.allocate<Row>(volume * lists.pitch());
    lists.starts = starts.data();
    const auto broken = backend_.allocate_zeros<FirstBroken>(1);
    backend_.run(ListPairs{problem_.map, lists}, positions, volume);
    backend_.run(CheckPairList{problem_.map, lists, problem_.input_rows, broken.data()}, positions,
                 volume);
    require_intact(broken.data(), "the fallback's pair list", backend_);

    const OwnedMatrix gathered = backend_.allocate_matrix(operand_, pairs, in);
    const OwnedMatrix products = backend_.allocate_matrix(accumulator_, chunk.most_pairs, out);
    backend_.run(GatherRows{input_of.data(), problem_.features, gathered.matrix, in, magnitudes},
                 std::int64_t{pairs} * in);
    // A scatter for each offset fixes the order of a row's sum, which cuSPARSE does not always do.
    for (int offset = 0; offset < volume; ++offset) {
      const Row first = chunk.offset_starts[offset];
      const Row count = chunk.offset_starts[offset + 1] - first;
      if (count == 0) continue;
      backend_.multiply({.left = gathered.matrix.from_row(first).read_only(),
                         .right = weights.from_row(std::int64_t{offset} * in).read_only(),
                         .out = products.matrix,
                         .rows = count,
                         .depth = in,
                         .columns = out});
      backend_.scatter_rows({.starts = lists.starts_of(offset),
                             .members = members.data(),
                             .factors = ones.matrix.data,
                             .terms = products.matrix.read_only(),
                             .out = sums.from_row(lists.first_position),
                             .rows = positions,
                             .term_count = count,
                             .columns = out});
    }
  }

  const ConvProblem& problem_;
  Backend& backend_;
  DType operand_;
  DType accumulator_;
  Row groups_;
  Buffer<Word64> present_;
  Buffer<Row> first_rank_;
  std::vector<Chunk> chunks_;
};

Tolerance tolerance_of(const ConvProblem& problem) {
  // Tensor cores truncate once per 8 or 16 terms, and those errors add up with one sign.
  const double roundings = 16 + static_cast<double>(problem.map.volume) * problem.in_channels / 8;
  const double float32 = roundings * 0x1p-23;
  constexpr double kLargestFloat = std::numeric_limits<float>::max();
  switch (problem.out.dtype) {
    case DType::kFloat16: return {float32, 0x1p-10, 0x1p-24, 65504};
    case DType::kBFloat16: return {float32, 0x1p-7, 0x1p-120, kLargestFloat * (1 - 0x1p-7)};
    case DType::kFloat32:
      return {float32 + (problem.allow_tf32 ? 0x1p-9 : 0), 0, 0x1p-120, kLargestFloat};
    default: return {roundings * 0x1p-52, 0, 0x1p-1000, std::numeric_limits<double>::max()};
  }
}

}  // namespace

void convolve_fallback(const ConvProblem& problem, Row rows, Backend& backend,
                       std::int64_t workspace) {
  const OwnedMatrix sums = PairSums(problem, rows, workspace, backend).sum(false);
  backend.run(FinishSums{problem, sums.matrix.read_only()},
              std::int64_t{rows} * problem.out_channels);
}

Partials sum_outer_products_unfused(const OuterProblem& problem, const Segments& host_offsets,
                                    Backend& backend) {
  // Not on tensor cores, whose truncation would add up over so many pairs.
  const DType operand = accumulator_of(problem.features.dtype);
  const int in = problem.in_channels;
  const int out = problem.out_channels;
  const PairChunks chunks{host_offsets, problem.chunks.length};
  const OwnedMatrix partials = backend.allocate_matrix(operand, chunks.slots() * in, out);
  for (Row chunk = 0; chunk < chunks.count(); ++chunk) {
    const Row first = chunk * chunks.length;
    const std::int64_t pairs = std::min(chunks.length, host_offsets.places - first);
    const auto gathered = [&](const Row* side, const ConstMatrix& rows, int channels) {
      OwnedMatrix copy = backend.allocate_matrix(operand, pairs, channels);
      backend.run(GatherRows{side, rows, copy.matrix, channels, false, sizeof(Pair) / sizeof(Row)},
                  pairs * channels);
      return copy;
    };
    const OwnedMatrix features = gathered(&problem.pairs[first].input, problem.features, in);
    const OwnedMatrix gradients = gathered(&problem.pairs[first].output, problem.gradients, out);
    chunks.for_each_part(chunk, [&](std::int64_t slot, Row begin, Row end) {
      backend.multiply({.left = features.matrix.from_row(begin - first).read_only(),
                        .right = gradients.matrix.from_row(begin - first).read_only(),
                        .out = partials.matrix.from_row(slot * in),
                        .rows = in,
                        .depth = end - begin,
                        .columns = out,
                        .left_transposed = true});
    });
  }
  return {partials, in};
}

void compare_with_fallback(const ConvProblem& problem, Row rows, std::string_view what,
                           Backend& backend) {
  PairSums pair_sums(problem, rows, kFallbackWorkspace, backend);
  const OwnedMatrix sums = pair_sums.sum(false);
  const OwnedMatrix magnitudes = pair_sums.sum(true);
  const auto broken = backend.allocate_zeros<FirstBroken>(1);
  backend.run(CompareSums{{problem, sums.matrix.read_only()},
                          magnitudes.matrix.read_only(),
                          tolerance_of(problem),
                          broken.data()},
              std::int64_t{rows} * problem.out_channels);
  if (const auto item = fetch_first(broken.data(), backend)) {
    throw VerificationError(
        text("conv: ", what, " disagrees with the fallback at row ", *item / problem.out_channels,
             ", channel ", *item % problem.out_channels,
             "; unless a weight is infinite or NaN, this is a fault in Voxact or the device"));
  }
}

}  // namespace voxact::detail
