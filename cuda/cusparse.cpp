#include <cusparse.h>

#include <algorithm>

#include "launch.h"
#include "libraries.h"
#include "library.h"

namespace voxact::detail::gpu {
namespace {

void check(cusparseStatus_t status) {
  if (status == CUSPARSE_STATUS_ALLOC_FAILED) throw OutOfMemory("cuSPARSE is out of memory");
  if (status != CUSPARSE_STATUS_SUCCESS)
    throw DeviceError(text("cuSPARSE failed with status ", status));
}

struct Cusparse {
  using Handle = cusparseHandle_t;

  [[nodiscard]] Handle open() const {
    Handle handle = nullptr;
    check(cusparseCreate_(&handle));
    return handle;
  }

  Library library{"libcusparse.so.12"};
  VOXACT_FIND(cusparseCreate);
  VOXACT_FIND(cusparseSetStream);
  VOXACT_FIND(cusparseCreateConstCsr);
  VOXACT_FIND(cusparseCreateDnMat);
  VOXACT_FIND(cusparseDestroySpMat);
  VOXACT_FIND(cusparseDestroyDnMat);
  VOXACT_FIND(cusparseSpMM_bufferSize);
  VOXACT_FIND(cusparseSpMM);
};

/// A handle's stream is part of its state, so calls take turns.
std::mutex turn;

/// With about a million, some versions exceed a grid's limit and silently write nothing.
constexpr int kMostColumns = 1 << 16;

void scatter_once(const RowScatter& scatter, Backend& backend) {
  const auto& api = loaded<Cusparse>();
  auto* const handle = handle_for<Cusparse>(backend);
  const DType dtype = scatter.out.dtype;
  const cudaDataType type = data_type(dtype);
  const auto dense = [&](const void* data, int rows) {
    cusparseDnMatDescr_t matrix = nullptr;
    check(api.cusparseCreateDnMat_(&matrix, rows, scatter.columns, scatter.out.row_stride,
                                   const_cast<void*>(data), type, CUSPARSE_ORDER_ROW));
    return std::shared_ptr<cusparseDnMatDescr>(matrix, api.cusparseDestroyDnMat_);
  };
  const auto terms = dense(scatter.terms.data, scatter.term_count);
  const auto out = dense(scatter.out.data, scatter.rows);
  cusparseConstSpMatDescr_t csr = nullptr;
  check(api.cusparseCreateConstCsr_(
      &csr, scatter.rows, scatter.term_count, scatter.term_count, scatter.starts, scatter.members,
      scatter.factors, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, type));
  const std::shared_ptr<const cusparseSpMatDescr> owner(csr, api.cusparseDestroySpMat_);

  // ALG2 is the algorithm for row-major operands.
  const auto call = [&](auto* function, auto* last) {
    const std::scoped_lock lock(turn);
    check(api.cusparseSetStream_(handle, stream_of(backend)));
    check(function(handle, CUSPARSE_OPERATION_NON_TRANSPOSE, CUSPARSE_OPERATION_NON_TRANSPOSE,
                   factor(1, dtype), csr, terms.get(), factor(1, dtype), out.get(), type,
                   CUSPARSE_SPMM_CSR_ALG2, last));
  };
  std::size_t bytes = 0;
  call(api.cusparseSpMM_bufferSize_, &bytes);
  const Workspace workspace(bytes, backend);
  call(api.cusparseSpMM_, workspace.data());
}

}  // namespace

void scatter_rows_with_cusparse(const RowScatter& scatter, Backend& backend) {
  for (int first = 0; first < scatter.columns; first += kMostColumns) {
    RowScatter part = scatter;
    part.terms = scatter.terms.from_column(first);
    part.out = scatter.out.from_column(first);
    part.columns = std::min(kMostColumns, scatter.columns - first);
    scatter_once(part, backend);
  }
}

}  // namespace voxact::detail::gpu
