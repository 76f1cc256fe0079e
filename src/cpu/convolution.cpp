#include "cpu/convolution.h"

#include <algorithm>
#include <array>
#include <type_traits>
#include <vector>

#include "core/packs.h"
#include "cpu/group_moments.h"
#include "cpu/panel_kernel.h"
#include "cpu/prefetch.h"
#include "cpu/threads.h"
#include "ops/conv_problem.h"

namespace voxact::detail {
namespace {

constexpr int kBlockRows = 256;

/// Features of type E, summed in T.
template <class E, class T>
class CpuConvolution {
 public:
  CpuConvolution(const ConvProblem& problem, Backend& backend)
      : problem_(problem),
        backend_(backend),
        threads_(*backend.context().threads),
        shape_(panel_shape(sizeof(T))),
        width_(round_up(problem.out_channels, shape_.vector)),
        positions_(round_up(*problem.map.live_rows, kTileRows)) {
    for (int column = 0; column < problem.out_channels; ++column) {
      const Affine<T> affine = problem.epilogue.affine<T>(column);
      scales_.push_back(affine.scale);
      biases_.push_back(affine.bias);
    }
    pack_weights();
    widen_features();
  }

  void run() {
    const std::int64_t blocks = ceil_div(positions_, kBlockRows);
    // One more row takes the products that pad a list of pairs.
    const std::int64_t block_size = (kBlockRows + 1) * width_;
    const Buffer<T> sums = backend_.allocate<T>(workers_for(blocks, threads_) * block_size);
    const bool measures = problem_.moments.wanted();
    GroupMoments<T> moments(measures ? positions_ / kGroupRows : 0, problem_.out_channels,
                            backend_);
    run_tasks(blocks, threads_, [&](std::int64_t block, int worker) {
      T* const own = sums.data() + worker * block_size;
      const auto first = static_cast<Row>(block * kBlockRows);
      const int rows = std::min(kBlockRows, positions_ - first);
      std::fill_n(own, block_size, T{0});
      for (int offset = 0; offset < problem_.map.volume; ++offset)
        add_offset(first, rows, offset, own);
      finish_block(first, rows, own);
      for (int row = 0; measures && row < rows; row += kGroupRows)
        measure_group(first + row, own + row * width_, moments);
    });
    if (measures) moments.combine(problem_.moments);
  }

 private:
  [[nodiscard]] int panel_columns(int column) const {
    return std::min(shape_.widest, static_cast<int>(width_) - column);
  }

  [[nodiscard]] T* panel(std::int64_t offset, int column) const {
    return packed_.data() + (offset * width_ + column) * problem_.in_channels;
  }

  /// Weights become [offset][panel][in][the panel's columns], padded with zeros.
  void pack_weights() {
    packed_ = backend_.allocate<T>(problem_.map.volume * width_ * problem_.in_channels);
    run_tasks(problem_.map.volume, threads_, [&](std::int64_t offset, int /*worker*/) {
      const ConstMatrix weights = problem_.weights.of(static_cast<int>(offset));
      for (int first = 0; first < width_; first += shape_.widest) {
        const int columns = panel_columns(first);
        const int real = std::min(columns, problem_.out_channels - first);
        T* to = panel(offset, first);
        for (int inner = 0; inner < problem_.in_channels; ++inner, to += columns) {
          for (int column = 0; column < real; ++column) {
            to[column] = static_cast<T>(weights.at<E>(inner, first + column));
          }
          std::fill(to + real, to + columns, T{0});
        }
      }
    });
  }

  /// Each row is read many times, so any that are not adjacent values of T are converted once.
  void widen_features() {
    features_ = problem_.features;
    if (std::is_same_v<E, T> && features_.column_stride == 1) return;
    const int channels = problem_.in_channels;
    widened_ = backend_.allocate<T>(problem_.input_rows * channels);
    run_tasks(ceil_div(problem_.input_rows, kBlockRows), threads_, [&](std::int64_t block, int) {
      const ConstMatrix from = problem_.features;
      const std::int64_t end = std::min(problem_.input_rows, (block + 1) * kBlockRows);
      for (std::int64_t row = block * kBlockRows; row < end; ++row) {
        T* const to = widened_.data() + row * channels;
        for (int channel = 0; channel < channels; ++channel) {
          to[channel] = static_cast<T>(from.at<E>(row, channel));
        }
      }
    });
    features_ = {widened_.data(), accumulator_of(features_.dtype), channels, 1};
  }

  /// An identity has none, so they are written to `room`.
  const Row* entries_of(Row group, int offset, std::array<Row, kGroupRows>& room) const {
    const MapLayout& map = problem_.map;
    if (!map.identity) return map.entries_of(group, offset);
    for (int lane = 0; lane < kGroupRows; ++lane) room[lane] = map.row(group * kGroupRows + lane);
    return room.data();
  }

  void add_offset(Row first, int rows, int offset, T* sums) const {
    std::array<const T*, kBlockRows + kPanelRows> inputs;
    std::array<T*, kBlockRows + kPanelRows> outputs;
    std::array<Row, kGroupRows> own_rows;
    int pairs = 0;
    for (int row = 0; row < rows; row += kGroupRows) {
      const Row group = (first + row) / kGroupRows;
      if (!problem_.map.uses(group, offset)) continue;
      const Row* const entries = entries_of(group, offset, own_rows);
      for (int lane = 0; lane < kGroupRows; ++lane) {
        if (entries[lane] == kNoRow) continue;
        inputs[pairs] = &features_.at<T>(entries[lane], 0);
        outputs[pairs++] = sums + (row + lane) * width_;
      }
    }
    if (pairs == 0) return;
    for (; pairs % kPanelRows != 0; ++pairs) {
      inputs[pairs] = inputs[0];
      outputs[pairs] = sums + kBlockRows * width_;
    }
    for (int column = 0; column < width_; column += shape_.widest) {
      const int columns = panel_columns(column);
      const T* const next = panel(offset, column + columns);
      add_product(PanelProduct<T>{.inputs = inputs.data(),
                                  .sums = outputs.data(),
                                  .pairs = pairs,
                                  .panel = panel(offset, column),
                                  .depth = problem_.in_channels,
                                  .column = column,
                                  .columns = columns,
                                  .upcoming = {next, panel(problem_.map.volume, 0)}});
    }
  }

  /// A block's rows lie anywhere in the output, so each is asked for a few rows early.
  void finish_block(Row first, int rows, T* sums) const {
    constexpr int kAhead = 4;
    const ConstMatrix residual = problem_.epilogue.residual;
    const bool adjacent_residual = residual.data != nullptr && residual.column_stride == 1;
    for (int row = 0; row < rows; ++row) {
      const Row coming = row + kAhead < rows ? problem_.map.row(first + row + kAhead) : kNoRow;
      if (coming != kNoRow) {
        prefetch(&problem_.out.at<E>(coming, 0), problem_.out_channels);
        if (adjacent_residual) prefetch(&residual.at<E>(coming, 0), problem_.out_channels);
      }
      finish(problem_.map.row(first + row), sums + row * width_);
    }
  }

  void finish(Row row, T* sums) const {
    if (row == kNoRow) return;
    const EpilogueTerms terms = problem_.epilogue;
    const int columns = problem_.out_channels;
    for (int column = 0; column < columns; ++column) {
      sums[column] = sums[column] * scales_[column] + biases_[column];
    }
    if (terms.residual.data != nullptr) {
      for (int column = 0; column < columns; ++column) {
        sums[column] += static_cast<T>(terms.residual.at<E>(row, column));
      }
    }
    E* const out = &problem_.out.at<E>(row, 0);
    for (int column = 0; column < columns; ++column) out[column] = E(terms.activate(sums[column]));
  }

  /// Brings the rounded results back to `sums`. A group's padding comes last.
  void measure_group(Row first, T* sums, GroupMoments<T>& moments) const {
    int rows = 0;
    for (; rows < kGroupRows && problem_.map.row(first + rows) != kNoRow; ++rows) {
      const E* const out = &problem_.out.at<E>(problem_.map.row(first + rows), 0);
      std::transform(out, out + problem_.out_channels, sums + rows * width_,
                     [](E value) { return static_cast<T>(value); });
    }
    moments.measure(first / kGroupRows, sums, rows, width_);
  }

  const ConvProblem& problem_;
  Backend& backend_;
  ThreadPool& threads_;
  PanelShape shape_;
  std::int64_t width_;
  Row positions_;
  std::vector<T> scales_;
  std::vector<T> biases_;
  Buffer<T> packed_;
  Buffer<T> widened_;
  ConstMatrix features_;
};

}  // namespace

void convolve_on_cpu(const ConvProblem& problem, Backend& backend) {
  with_element(problem.features.dtype, [&]<class E> {
    CpuConvolution<E, typename Values<E>::Number>(problem, backend).run();
  });
}

}  // namespace voxact::detail
