// The steps that normalise rows and write their gradients, for one sample in aligned packs.
//
// A block folds its channels' factors once, while its rows are on their way. A step's thread has to
// fold them for itself, which takes a third longer.
#include "launchers.h"
#include "ops/norm_steps.h"

namespace voxact::detail::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kMostPacks = 32;  // A block's, so that it has a thread for each channel.

/// A block's threads: `lanes` rows at a time, of `width` adjacent packs.
struct Arrangement {
  int packs;
  int width;
  int lanes;
};

/// `loaded`, as whole words whose making the compiler cannot see. It would otherwise take 16-bit
/// elements apart right after each load, which waits for that load before the next can start.
template <class Loaded>
__device__ __forceinline__ Loaded kept_whole(const Loaded& loaded) {
  auto words = reinterpret_bits<std::array<std::uint32_t, sizeof(Loaded) / 4>>(loaded);
#pragma unroll
  for (std::uint32_t& word : words) asm volatile("" : "+r"(word));
  return reinterpret_bits<Loaded>(words);
}

/// The last rows come first, as in RowRuns. An extra block at the end moves any running moments.
template <int kBatch, class E, template <class> class Kind>
__global__ void __launch_bounds__(kThreads, (std::is_same_v<Kind<E>, NormalizeRows<E>> ? 4 : 3))
    write_rows(const __grid_constant__ Kind<E> given, Arrangement at) {
  using Body = Kind<E>;
  constexpr int kWidth = Values<E>::kWidth;
  struct Folded {
    typename Body::Factors factors;
    Pack padding;  // Keeps the packs out of each other's banks.
  };
  __shared__ Folded folded[kMostPacks];
  const int first_pack = blockIdx.y * at.width;
  const int channel = first_pack * kWidth + threadIdx.x;
  const bool has_channel = threadIdx.x < min(at.width, at.packs - first_pack) * kWidth;
  if (blockIdx.x == gridDim.x - 1) {
    if constexpr (std::is_same_v<Body, NormalizeRows<E>>) {
      if (has_channel && given.moves > 0) given.running(channel, 0);
    }
    return;
  }
  const Row rows = given.runs.live != nullptr ? *given.runs.live : given.runs.rows;
  const Row end = rows - static_cast<Row>(blockIdx.x) * kBatch * at.lanes;
  if (end <= 0) return;

  // Code that uses this copy is compiled without the element-by-element case.
  Body body = given;
  body.for_each_matrix([](auto& matrix) { matrix.aligned = true; });
  const int lane = threadIdx.x / at.width;
  const int own = threadIdx.x - lane * at.width;
  const int pack = first_pack + own;
  const bool works = lane < at.lanes && pack < at.packs;
  const auto row = [&](int i) { return end - (kBatch - i) * at.lanes + lane; };
  typename Body::Loaded loaded[kBatch] = {};
#pragma unroll
  for (int i = 0; i < kBatch; ++i) {
    if (works && row(i) >= 0) loaded[i] = body.load(row(i), pack);
  }
  if (has_channel) body.fold_channel(channel, folded[threadIdx.x / kWidth].factors);
  __syncthreads();
  if (!works) return;
#pragma unroll
  for (int i = 0; i < kBatch; ++i) {
    if (row(i) >= 0) body.write(row(i), pack, folded[own].factors, kept_whole(loaded[i]));
  }
}

/// `kBatch` is the rows that a thread has in flight.
template <int kBatch, class E, template <class> class Kind>
bool launch_if_aligned(Kind<E> body, int packs, const Backend& backend) {
  bool suits = body.runs.one_sample;
  body.for_each_matrix([&](const auto& matrix) { suits &= matrix.aligned || !matrix.present(); });
  if (!suits) return false;
  const int columns = ceil_div(packs, kMostPacks);
  const int width = ceil_div(packs, columns);
  const Arrangement at{packs, width, kThreads / width};
  const dim3 grid(ceil_div(body.runs.rows, kBatch * at.lanes) + 1, columns);
  launch(write_rows<kBatch, E, Kind>, {"a norm", grid, kThreads}, backend, body, at);
  return true;
}

template <class E>
bool launch_as(const Step& step, std::int64_t items, const Backend& backend) {
  if (const auto* const forward = step.get_if<NormalizeRows<E>>())
    return items > forward->moves && launch_if_aligned<4>(*forward, forward->norm.packs, backend);
  const auto* const back = step.get_if<WriteNormGradients<E>>();
  return back != nullptr && launch_if_aligned<2>(*back, back->rows.norm.packs, backend);
}

}  // namespace

bool launch_norm_rows(const Step& step, std::int64_t items, const Backend& backend) {
  return launch_as<Float16>(step, items, backend) || launch_as<BFloat16>(step, items, backend) ||
         launch_as<float>(step, items, backend) || launch_as<double>(step, items, backend);
}

}  // namespace voxact::detail::gpu
