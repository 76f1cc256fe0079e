#include "cpu/outer_products.h"

#include <algorithm>
#include <array>

#include "core/capture.h"
#include "core/packs.h"
#include "cpu/panel_kernel.h"
#include "cpu/threads.h"
#include "ops/outer_problem.h"

namespace voxact::detail {
namespace {

constexpr int kBlockPairs = 128;
/// Of the transposed features. One more cache line keeps their rows out of each other's sets.
constexpr int kPitch = kBlockPairs + 16;

template <class E, class T = typename Values<E>::Number>
class OuterProducts {
 public:
  OuterProducts(const OuterProblem& problem, const Partials& partials)
      : problem_(problem),
        shape_(panel_shape(sizeof(T))),
        height_(partials.slot_rows),
        width_(partials.sums.matrix.row_stride),
        partials_(partials.sums.matrix) {}

  void run(Backend& backend) const {
    ThreadPool& threads = *backend.context().threads;
    const PairChunks cut = problem_.chunks.settled();
    const Row chunks = cut.count();
    const std::int64_t each = height_ * kPitch + width_ * kBlockPairs;
    const auto blocks = backend.allocate_zeros<T>(workers_for(chunks, threads) * each);
    run_tasks(chunks, threads, [&](std::int64_t chunk, int worker) {
      T* const transposed = blocks.data() + worker * each;
      cut.for_each_part(static_cast<Row>(chunk), [&](Row slot, Row begin, Row end) {
        T* const sums = &partials_.at<T>(slot * height_, 0);
        std::fill_n(sums, height_ * width_, T{0});
        for (; begin < end; begin += kBlockPairs) {
          add_block(problem_.pairs + begin, std::min(kBlockPairs, end - begin), transposed, sums);
        }
      });
    });
  }

 private:
  void add_block(const Pair* pairs, int count, T* transposed, T* sums) const {
    T* const panel = transposed + height_ * kPitch;
    const ConstMatrix features = problem_.features;
    const ConstMatrix gradients = problem_.gradients;
    for (int pair = 0; pair < count; ++pair) {
      for (std::int64_t in = 0; in < problem_.in_channels; ++in) {
        transposed[in * kPitch + pair] = static_cast<T>(features.at<E>(pairs[pair].input, in));
      }
    }
    for (int first = 0; first < width_; first += shape_.widest) {
      const int columns = std::min(shape_.widest, static_cast<int>(width_) - first);
      const int real = std::min(columns, problem_.out_channels - first);
      for (int pair = 0; pair < count; ++pair) {
        T* const to = panel + pair * columns;
        for (int column = 0; column < real; ++column) {
          to[column] = static_cast<T>(gradients.at<E>(pairs[pair].output, first + column));
        }
        std::fill(to + real, to + columns, T{0});
      }
      for (std::int64_t in = 0; in < height_; in += kPanelRows) {
        std::array<const T*, kPanelRows> inputs;
        std::array<T*, kPanelRows> outputs;
        for (int row = 0; row < kPanelRows; ++row) {
          inputs[row] = transposed + (in + row) * kPitch;
          outputs[row] = sums + (in + row) * width_;
        }
        add_product(PanelProduct<T>{inputs.data(), outputs.data(), kPanelRows, panel, count, first,
                                    columns});
      }
    }
  }

  const OuterProblem& problem_;
  PanelShape shape_;
  std::int64_t height_;
  std::int64_t width_;
  Matrix partials_;
};

}  // namespace

Partials partials_on_cpu(const OuterProblem& problem, Backend& backend) {
  const DType dtype = accumulator_of(problem.features.dtype);
  const int height = round_up(problem.in_channels, kPanelRows);
  const int width = round_up(problem.out_channels, panel_shape(size_of(dtype)).vector);
  return {
      scratch_matrix(Scratch::kPartials, dtype, problem.chunks.slots() * height, width, backend),
      height};
}

void sum_outer_products_on_cpu(const OuterProblem& problem, const Partials& partials,
                               Backend& backend) {
  with_element(problem.features.dtype,
               [&]<class E> { OuterProducts<E>(problem, partials).run(backend); });
}

}  // namespace voxact::detail
