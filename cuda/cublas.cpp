// Products go through cuBLAS's Lt interface, which takes the stream and the workspace in each call.
// A classic handle keeps tens of MiB of its own, and streams that share it may get other bits.
#include <cublasLt.h>

#include <algorithm>

#include "launch.h"
#include "libraries.h"
#include "library.h"

namespace voxact::detail::gpu {
namespace {

/// The choice of kernel depends on this, so it is fixed and not what happens to be free.
constexpr std::uint64_t kMostWorkspace = 4 << 20;
/// Some of its kernels give rows a grid axis of only 65,535 blocks.
constexpr int kMostRows = 1 << 18;

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory("cuBLAS is out of memory");
  if (status != CUBLAS_STATUS_SUCCESS)
    throw DeviceError(text("cuBLAS failed with status ", status));
}

/// At most 16 bytes, which every allocator gives, so that the choice of kernel does not depend on
/// where a buffer happens to lie. It holds for every row, whichever one comes first.
std::uint32_t alignment_of(const ConstMatrix& matrix) {
  const auto second_row = reinterpret_cast<std::uintptr_t>(matrix.address(1));
  return 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(matrix.data) | second_row | 16U);
}

struct Cublas {
  using Handle = cublasLtHandle_t;

  [[nodiscard]] Handle open() const {
    Handle handle = nullptr;
    check(cublasLtCreate_(&handle));
    return handle;
  }

  /// cuBLAS is column-major, so it sees the transpose of this row-major matrix.
  [[nodiscard]] auto layout(DType dtype, int rows, int columns, std::int64_t row_stride) const {
    cublasLtMatrixLayout_t made = nullptr;
    check(cublasLtMatrixLayoutCreate_(&made, data_type(dtype), columns, rows, row_stride));
    return std::shared_ptr<cublasLtMatrixLayoutOpaque_t>(made, cublasLtMatrixLayoutDestroy_);
  }

  [[nodiscard]] auto operation(const MatrixProduct& product) const {
    // The pedantic mode keeps float32 from being rounded to TF32, whatever the environment says.
    const cublasComputeType_t precision = product.left.dtype == DType::kFloat64 ? CUBLAS_COMPUTE_64F
                                          : product.left.dtype == DType::kFloat32
                                              ? CUBLAS_COMPUTE_32F_PEDANTIC
                                              : CUBLAS_COMPUTE_32F;
    cublasLtMatmulDesc_t made = nullptr;
    check(cublasLtMatmulDescCreate_(&made, precision, data_type(product.out.dtype)));
    std::shared_ptr<cublasLtMatmulDescOpaque_t> owner(made, cublasLtMatmulDescDestroy_);
    const std::int32_t left = product.left_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    check(cublasLtMatmulDescSetAttribute_(made, CUBLASLT_MATMUL_DESC_TRANSB, &left, sizeof left));
    return owner;
  }

  [[nodiscard]] auto preference(const MatrixProduct& product) const {
    cublasLtMatmulPreference_t made = nullptr;
    check(cublasLtMatmulPreferenceCreate_(&made));
    std::shared_ptr<cublasLtMatmulPreferenceOpaque_t> owner(made, cublasLtMatmulPreferenceDestroy_);
    const auto set = [&](cublasLtMatmulPreferenceAttributes_t which, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute_(made, which, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspace);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(product.right));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(product.left));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(product.out.read_only()));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(product.out.read_only()));
    return owner;
  }

  Library library{CUBLAS_VER_MAJOR == 12 ? "libcublasLt.so.12" : "libcublasLt.so.13",
                  "libcublasLt.so.13", "libcublasLt.so.12"};
  VOXACT_FIND(cublasLtCreate);
  VOXACT_FIND(cublasLtMatrixLayoutCreate);
  VOXACT_FIND(cublasLtMatrixLayoutDestroy);
  VOXACT_FIND(cublasLtMatmulDescCreate);
  VOXACT_FIND(cublasLtMatmulDescDestroy);
  VOXACT_FIND(cublasLtMatmulDescSetAttribute);
  VOXACT_FIND(cublasLtMatmulPreferenceCreate);
  VOXACT_FIND(cublasLtMatmulPreferenceDestroy);
  VOXACT_FIND(cublasLtMatmulPreferenceSetAttribute);
  VOXACT_FIND(cublasLtMatmulAlgoGetHeuristic);
  VOXACT_FIND(cublasLtMatmul);
};

/// Computes the transpose: out' = right' left'.
void multiply_once(const MatrixProduct& product, Backend& backend) {
  const auto& api = loaded<Cublas>();
  auto* const handle = handle_for<Cublas>(backend);
  const DType operands = product.left.dtype;
  const DType sums = product.out.dtype;
  const auto operation = api.operation(product);
  const auto right = api.layout(operands, product.depth, product.columns, product.columns);
  const auto left =
      product.left_transposed
          ? api.layout(operands, product.depth, product.rows, product.left.row_stride)
          : api.layout(operands, product.rows, product.depth, product.left.row_stride);
  const auto out = api.layout(sums, product.rows, product.columns, product.columns);

  // Kernels sum in different orders, and a row's bits must not depend on the size of its cloud.
  const bool any_rows = !product.left_transposed;
  const auto usual_left =
      any_rows ? api.layout(operands, kMostRows, product.depth, product.left.row_stride) : left;
  const auto usual_out =
      any_rows ? api.layout(sums, kMostRows, product.columns, product.columns) : out;
  cublasLtMatmulHeuristicResult_t best = {};
  int found = 0;
  const cublasStatus_t status = api.cublasLtMatmulAlgoGetHeuristic_(
      handle, operation.get(), right.get(), usual_left.get(), usual_out.get(), usual_out.get(),
      api.preference(product).get(), 1, &best, &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status);
  if (found == 0) {
    throw DeviceError(text("cuBLAS has no kernel for a ", operands, " product of [", product.rows,
                           ", ", product.depth, "] and [", product.depth, ", ", product.columns,
                           "]"));
  }
  const Workspace workspace(best.workspaceSize, backend);
  check(api.cublasLtMatmul_(handle, operation.get(), factor(1, sums), product.right.data,
                            right.get(), product.left.data, left.get(), factor(0, sums),
                            product.out.data, out.get(), product.out.data, out.get(), &best.algo,
                            workspace.data(), best.workspaceSize, stream_of(backend)));
}

}  // namespace

void multiply_with_cublas(const MatrixProduct& product, Backend& backend) {
  for (int first = 0; first < product.rows; first += kMostRows) {
    MatrixProduct part = product;
    part.left.data =
        product.left_transposed ? product.left.address(0, first) : product.left.address(first, 0);
    part.out = product.out.from_row(first);
    part.rows = std::min(kMostRows, product.rows - first);
    multiply_once(part, backend);
  }
}

}  // namespace voxact::detail::gpu
