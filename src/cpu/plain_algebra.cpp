#include "cpu/plain_algebra.h"

#include <algorithm>
#include <vector>

#include "cpu/threads.h"

namespace voxact::detail {
namespace {

template <class Body>
void for_each_row(int rows, ThreadPool& threads, const Body& body) {
  constexpr std::int64_t kRun = 256;
  run_tasks(ceil_div(rows, kRun), threads, [&](std::int64_t task, int /*worker*/) {
    const std::int64_t end = std::min<std::int64_t>(rows, (task + 1) * kRun);
    for (std::int64_t row = task * kRun; row < end; ++row) body(row);
  });
}

template <class T>
void multiply_as(const MatrixProduct& product, ThreadPool& threads) {
  const std::int64_t columns = product.columns;
  std::vector<T> right(product.depth * columns);
  for (std::int64_t index = 0; index < std::ssize(right); ++index) {
    right[index] = product.right.load<T>(index / columns, index % columns);
  }
  for_each_row(product.rows, threads, [&](std::int64_t row) {
    T* const out = &product.out.at<T>(row, 0);
    std::fill_n(out, columns, T{0});
    for (int inner = 0; inner < product.depth; ++inner) {
      const T left = product.left_transposed ? product.left.load<T>(inner, row)
                                             : product.left.load<T>(row, inner);
      const T* const weights = &right[inner * columns];
      for (std::int64_t column = 0; column < columns; ++column)
        out[column] += left * weights[column];
    }
  });
}

template <class T>
void scatter_rows_as(const RowScatter& scatter, ThreadPool& threads) {
  for_each_row(scatter.rows, threads, [&](std::int64_t row) {
    T* const out = &scatter.out.at<T>(row, 0);
    for (Row place = scatter.starts[row]; place < scatter.starts[row + 1]; ++place) {
      const T* const term = &scatter.terms.at<T>(scatter.members[place], 0);
      const T factor = static_cast<const T*>(scatter.factors)[place];
      for (int column = 0; column < scatter.columns; ++column) out[column] += factor * term[column];
    }
  });
}

}  // namespace

void multiply_plainly(const MatrixProduct& product, ThreadPool& threads) {
  product.out.dtype == DType::kFloat64 ? multiply_as<double>(product, threads)
                                       : multiply_as<float>(product, threads);
}

void scatter_rows_plainly(const RowScatter& scatter, ThreadPool& threads) {
  scatter.out.dtype == DType::kFloat64 ? scatter_rows_as<double>(scatter, threads)
                                       : scatter_rows_as<float>(scatter, threads);
}

}  // namespace voxact::detail
