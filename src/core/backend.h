// The one interface that the CPU and CUDA back ends implement.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "core/element.h"
#include "core/portable.h"
#include "core/step.h"
#include "voxact/context.h"

namespace voxact::detail {

struct ColumnTerm;
struct KeyRows;
struct ConvProblem;
struct ConvPlan;
struct OuterProblem;
struct OuterPlan;
struct Partials;
struct DeviceTraits;
class Backend;

/// Owns uninitialised memory on a back end's device. Copies share it.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(std::shared_ptr<void> memory, std::int64_t size)
      : memory_(std::move(memory)), size_(size) {}

  [[nodiscard]] T* data() const { return static_cast<T*>(memory_.get()); }
  [[nodiscard]] std::int64_t size() const { return size_; }

 private:
  std::shared_ptr<void> memory_;
  std::int64_t size_ = 0;
};

/// A dense matrix and its memory.
struct OwnedMatrix {
  Buffer<std::byte> memory;
  Matrix matrix;
};

/// Orders work that other streams do on an object after the work that built it. Declare it after
/// the buffers it guards: if another stream used them, its destructor waits for that work.
class Fence {
 public:
  virtual ~Fence() = default;
  /// Call before `reader` queues work that reads the object. `finished` says that the host has seen
  /// it complete.
  virtual void admit(const Backend& reader, bool finished) = 0;
};

inline constexpr int kDigitBits = 9;
inline constexpr int kDigits = 1 << kDigitBits;

/// Moves keys and values into the order of one digit of the keys. Equal digits keep their order.
struct CountingPass {
  const std::uint32_t* keys;
  const Row* values = nullptr;        ///< Null: 0, 1, 2, ...
  std::uint32_t* keys_out = nullptr;  ///< May be null.
  Row* values_out = nullptr;
  const Row* count;  ///< On the device; null when it is `capacity`.
  Row capacity;
  int shift = 0;

  [[nodiscard]] VOXACT_HD Row items() const { return count != nullptr ? *count : capacity; }
  [[nodiscard]] VOXACT_HD int digit(std::uint32_t key) const {
    return static_cast<int>(key >> shift) & (kDigits - 1);
  }
};

/// out [rows, columns] = left [rows, depth] right [depth, columns], all dense. The operands share
/// a dtype, and `out` has its accumulator's.
struct MatrixProduct {
  ConstMatrix left;
  ConstMatrix right;
  Matrix out;
  int rows;
  int depth;
  int columns;
  bool left_transposed = false;  ///< `left` is stored as [depth, rows].
};

/// out += a CSR matrix [rows, term_count] times the dense `terms`. No row of the matrix has more
/// than one entry, so a library has no order of summing to choose.
struct RowScatter {
  const Row* starts;
  const Row* members;   ///< The column of each entry. There are `term_count` entries.
  const void* factors;  ///< The value of each entry, in the dtype of the terms.
  ConstMatrix terms;
  Matrix out;
  int rows;
  int term_count;
  int columns;
};

/// Queues work for one Context. Only `download` and `wait` wait.
class Backend {
 public:
  explicit Backend(Context context) : context_(std::move(context)) {}
  virtual ~Backend() = default;

  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] virtual const DeviceTraits& traits() const = 0;
  /// Where the work goes in place of the device; null if it runs.
  [[nodiscard]] Capture* capture() const { return context_.capture; }
  /// Keeps `object` until the call has queued all its work, which is when this back end goes.
  void hold(std::shared_ptr<void> object) const { held_.push_back(std::move(object)); }
  /// An empty one. Null where a replay would save nothing.
  virtual std::shared_ptr<Capture> start_capture() = 0;

  /// Calls `step(item, plane)` for each item below `items` and plane below `planes`, in any order.
  template <class Body>
  void run(const Body& step, std::int64_t items, int planes = 1) {
    if (items > 0 && planes > 0) run_step(Step::of(step), items, planes);
  }
  /// The same, for at least one item and plane.
  virtual void run_step(const Step& step, std::int64_t items, int planes) = 0;

  virtual void zero(void* memory, std::size_t bytes) = 0;
  virtual void upload(void* to, const void* from, std::size_t bytes) = 0;
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  virtual void download(void* to, const void* from, std::size_t bytes) = 0;
  virtual void wait() = 0;
  /// Marks the work queued so far.
  virtual std::unique_ptr<Fence> fence() = 0;

  virtual void inclusive_scan(Row* values, Row count) = 0;
  virtual void counting_pass(const CountingPass& pass) = 0;
  /// The same, for keys that `keying` has yet to write.
  virtual void keyed_counting_pass(const KeyRows& keying, const CountingPass& pass) = 0;
  virtual void multiply(const MatrixProduct& product) = 0;
  virtual void scatter_rows(const RowScatter& scatter) = 0;
  virtual void sum_columns(const ColumnTerm& term, Row rows, int packs) = 0;
  /// Runs the fused path that `plan` names.
  virtual void convolve(const ConvProblem& problem, const ConvPlan& plan) = 0;
  virtual Partials sum_outer_products(const OuterProblem& problem, const OuterPlan& plan) = 0;

  template <class T>
  Buffer<T> allocate(std::int64_t size) {
    if (size == 0) return {};
    return {allocate_bytes(size * sizeof(T)), size};
  }

  template <class T>
  Buffer<T> allocate_zeros(std::int64_t size) {
    Buffer<T> buffer = allocate<T>(size);
    if (size > 0) zero(buffer.data(), size * sizeof(T));
    return buffer;
  }

  OwnedMatrix allocate_matrix(DType dtype, std::int64_t rows, std::int64_t columns) {
    const Buffer<std::byte> memory = allocate<std::byte>(rows * columns * size_of(dtype));
    return {memory, {memory.data(), dtype, columns, 1}};
  }

  template <class T>
  Buffer<T> to_device(const std::vector<T>& values) {
    Buffer<T> buffer = allocate<T>(std::ssize(values));
    if (!values.empty()) {
      upload(static_cast<void*>(buffer.data()), static_cast<const void*>(values.data()),
             values.size() * sizeof(T));
    }
    return buffer;
  }

  template <class T>
  T fetch(const T* from) {
    T value;
    download(&value, from, sizeof value);
    return value;
  }

  /// One element of the caller's, for an error message.
  template <class T>
  T fetch_element(const ConstMatrix& matrix, std::int64_t row, std::int64_t column = 0) {
    alignas(double) std::array<std::byte, sizeof(double)> bytes = {};
    download(bytes.data(), matrix.address(row, column), size_of(matrix.dtype));
    return ConstMatrix{bytes.data(), matrix.dtype}.load<T>(0);
  }

  template <class T>
  std::vector<T> fetch_all(const Buffer<T>& from) {
    std::vector<T> values(from.size());
    if (!values.empty()) download(values.data(), from.data(), values.size() * sizeof(T));
    return values;
  }

 private:
  friend std::unique_ptr<Backend> make_backend(const Context& context, std::string_view operation);

  std::shared_ptr<void> allocate_bytes(std::size_t bytes);

  Context context_;
  std::string_view operation_;
  mutable std::vector<std::shared_ptr<void>> held_;
};

/// The back end for a context's device. `operation` is static text, for when memory runs out.
std::unique_ptr<Backend> make_backend(const Context& context,
                                      std::string_view operation = "Voxact");

/// A pointer to an object that is never destroyed. Unlike a static shared_ptr, it needs no guard
/// that a fork could leave locked, and no count that threads would contend for.
template <class T>
std::shared_ptr<T> unowned(T& object) {
  return {std::shared_ptr<void>(), &object};
}

std::unique_ptr<Backend> make_cpu_backend(Context context);

// Defined in cuda/, or by no_cuda.cpp in a CPU-only build.
std::unique_ptr<Backend> make_cuda_backend(const Context& context);
std::string cuda_build_info();

}  // namespace voxact::detail
