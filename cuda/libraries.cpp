#include "libraries.h"

#include <cublas_v2.h>
#include <cusparse.h>
#include <dlfcn.h>

#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "core/step.h"
#include "launchers.h"

namespace voxact::detail::gpu {
namespace {

/// A shared library that stays loaded.
class Library {
 public:
  /// Prefers a version that the process has already, such as torch's.
  explicit Library(std::initializer_list<const char*> names) : name_(*names.begin()) {
    for (const int mode : {RTLD_NOLOAD, 0}) {
      for (const char* name : names) {
        if (handle_ == nullptr) handle_ = dlopen(name, RTLD_LAZY | RTLD_LOCAL | mode);
      }
    }
    if (handle_ == nullptr) {
      throw DeviceError(text("the fallback path needs ", name_,
                             ", which could not be loaded; add its folder to LD_LIBRARY_PATH"));
    }
  }

  template <class Function>
  Function* find(const char* symbol) const {
    void* const address = dlsym(handle_, symbol);
    if (address == nullptr) throw DeviceError(text(name_, " has no ", symbol, "; it is too old"));
    return reinterpret_cast<Function*>(address);
  }

 private:
  const char* name_;
  void* handle_ = nullptr;
};

#define VOXACT_FIND(symbol) decltype(&(symbol)) symbol##_ = library.find<decltype(symbol)>(#symbol)

// cublasGemmEx is overloaded in C++, so its type cannot be deduced.
using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                              const void*, const void*, cudaDataType, int, const void*,
                              cudaDataType, int, const void*, void*, cudaDataType, int,
                              cublasComputeType_t, cublasGemmAlgo_t);

struct Cublas {
  using Handle = cublasHandle_t;

  static void check(cublasStatus_t status) {
    if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory("cuBLAS is out of memory");
    if (status != CUBLAS_STATUS_SUCCESS)
      throw DeviceError(text("cuBLAS failed with status ", status));
  }

  [[nodiscard]] Handle open(cudaStream_t stream) const {
    Handle handle = nullptr;
    check(cublasCreate_v2_(&handle));
    check(cublasSetStream_v2_(handle, stream));
    return handle;
  }

  Library library{CUBLAS_VER_MAJOR == 12 ? "libcublas.so.12" : "libcublas.so.13", "libcublas.so.13",
                  "libcublas.so.12"};
  VOXACT_FIND(cublasCreate_v2);
  VOXACT_FIND(cublasSetStream_v2);
  GemmEx* gemm = library.find<GemmEx>("cublasGemmEx");
};

struct Cusparse {
  using Handle = cusparseHandle_t;

  static void check(cusparseStatus_t status) {
    if (status == CUSPARSE_STATUS_ALLOC_FAILED) throw OutOfMemory("cuSPARSE is out of memory");
    if (status != CUSPARSE_STATUS_SUCCESS)
      throw DeviceError(text("cuSPARSE failed with status ", status));
  }

  [[nodiscard]] Handle open(cudaStream_t stream) const {
    Handle handle = nullptr;
    check(cusparseCreate_(&handle));
    check(cusparseSetStream_(handle, stream));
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

/// A library and its handle for one device and stream, which no other thread uses meanwhile.
/// Handles last as long as the process: CUDA may be gone by the time statics are destroyed.
template <class Api>
struct Lease {
  explicit Lease(const Backend& backend) : lock(mutex()), api(loaded()) {
    static std::map<std::pair<int, void*>, typename Api::Handle> handles;
    auto& cached = handles[{backend.context().device.index, backend.context().stream}];
    if (cached == nullptr) cached = api.open(stream_of(backend));
    handle = cached;
  }

  static std::mutex& mutex() {
    static std::mutex instance;
    return instance;
  }

  static const Api& loaded() {
    static const Api instance;
    return instance;
  }

  std::scoped_lock<std::mutex> lock;
  const Api& api;
  typename Api::Handle handle;
};

cudaDataType data_type(DType dtype) {
  if (dtype == DType::kFloat16) return CUDA_R_16F;
  return dtype == DType::kFloat32 ? CUDA_R_32F : CUDA_R_64F;
}

/// The address of 0 or 1 in `dtype`, as both libraries take their factors.
const void* factor(int value, DType dtype) {
  static constexpr std::array kFloats{0.0F, 1.0F};
  static constexpr std::array kDoubles{0.0, 1.0};
  if (dtype == DType::kFloat64) return &kDoubles.at(value);
  return &kFloats.at(value);
}

}  // namespace

void multiply_with_cublas(const MatrixProduct& product, const Backend& backend) {
  const Lease<Cublas> cublas(backend);
  const DType sums = product.out.dtype;
  const cudaDataType operands = data_type(product.left.dtype);
  // The pedantic mode keeps float32 from being rounded to TF32, whatever the environment says.
  const cublasComputeType_t single =
      operands == CUDA_R_32F ? CUBLAS_COMPUTE_32F_PEDANTIC : CUBLAS_COMPUTE_32F;
  // cuBLAS is column-major, so it computes the transpose: right' left'.
  Cublas::check(cublas.api.gemm(
      cublas.handle, CUBLAS_OP_N, product.left_transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
      product.columns, product.rows, product.depth, factor(1, sums), product.right.data, operands,
      product.columns, product.left.data, operands, static_cast<int>(product.left.row_stride),
      factor(0, sums), product.out.data, data_type(sums), product.columns,
      sums == DType::kFloat64 ? CUBLAS_COMPUTE_64F : single, CUBLAS_GEMM_DEFAULT));
}

void sum_rows_with_cusparse(const RowSums& sums, Backend& backend) {
  const DType dtype = sums.out.dtype;
  const cudaDataType type = data_type(dtype);
  const int missing = sums.factors == nullptr ? sums.member_count : 0;
  const OwnedMatrix ones = backend.allocate_matrix(dtype, missing, 1);
  backend.run(CopyMatrices{.from = {}, .to = ones.matrix, .from_rows = 0, .padding = 1}, missing);

  const Lease<Cusparse> cusparse(backend);
  const Cusparse& api = cusparse.api;
  const auto dense = [&](const void* data, int rows) {
    cusparseDnMatDescr_t matrix = nullptr;
    Cusparse::check(api.cusparseCreateDnMat_(&matrix, rows, sums.columns, sums.columns,
                                             const_cast<void*>(data), type, CUSPARSE_ORDER_ROW));
    return std::shared_ptr<cusparseDnMatDescr>(matrix, api.cusparseDestroyDnMat_);
  };
  const auto terms = dense(sums.terms.data, sums.term_count);
  const auto out = dense(sums.out.data, sums.rows);
  cusparseConstSpMatDescr_t csr = nullptr;
  Cusparse::check(api.cusparseCreateConstCsr_(
      &csr, sums.rows, sums.term_count, sums.member_count, sums.starts, sums.members,
      sums.factors != nullptr ? sums.factors : ones.matrix.data, CUSPARSE_INDEX_32I,
      CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, type));
  const std::shared_ptr<const cusparseSpMatDescr> owner(csr, api.cusparseDestroySpMat_);

  // Of cuSPARSE's algorithms, only this one gives the same bits on every run.
  const auto call = [&](auto* function, auto* last) {
    Cusparse::check(function(cusparse.handle, CUSPARSE_OPERATION_NON_TRANSPOSE,
                             CUSPARSE_OPERATION_NON_TRANSPOSE, factor(1, dtype), csr, terms.get(),
                             factor(0, dtype), out.get(), type, CUSPARSE_SPMM_CSR_ALG3, last));
  };
  std::size_t bytes = 0;
  call(api.cusparseSpMM_bufferSize_, &bytes);
  const auto workspace = backend.allocate<std::byte>(static_cast<std::int64_t>(bytes));
  call(api.cusparseSpMM_, workspace.data());
}

}  // namespace voxact::detail::gpu
