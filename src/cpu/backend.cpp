#include "core/backend.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <numeric>

#include "cpu/convolution.h"
#include "cpu/outer_products.h"
#include "cpu/plain_algebra.h"
#include "cpu/steps.h"
#include "ops/conv_plan.h"
#include "ops/outer_problem.h"
#include "voxact/error.h"

namespace voxact::detail {
namespace {

class HeapAllocator final : public Allocator {
 public:
  std::shared_ptr<void> allocate(std::size_t bytes, Device /*device*/, void* /*stream*/) override {
    static constexpr std::align_val_t kAlignment{64};
    void* const memory = ::operator new(bytes, kAlignment, std::nothrow);
    if (memory == nullptr) throw OutOfMemory("out of memory");
    return {memory, [](void* held) { ::operator delete(held, kAlignment); }};
  }
};

/// Work on the CPU is done when its call returns.
class NoFence final : public Fence {
 public:
  void admit(void* /*stream*/, bool /*finished*/) override {}
};

class CpuBackend final : public Backend {
 public:
  using Backend::Backend;

  [[nodiscard]] const DeviceTraits& traits() const override {
    static constexpr DeviceTraits kCpu;
    return kCpu;
  }

  void zero(void* memory, std::size_t bytes) override { std::memset(memory, 0, bytes); }
  void upload(void* to, const void* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }
  void copy(void* to, const void* from, std::size_t bytes) override { upload(to, from, bytes); }
  void download(void* to, const void* from, std::size_t bytes) override { upload(to, from, bytes); }
  std::unique_ptr<Fence> fence() override { return std::make_unique<NoFence>(); }
  std::shared_ptr<Recording> start_recording() override { return nullptr; }

  void inclusive_scan(Row* values, Row count) override {
    std::inclusive_scan(values, values + count, values);
  }

  void counting_pass(const CountingPass& pass) override {
    const Row items = pass.items();
    std::array<Row, kDigits> next = {};
    for (Row item = 0; item < items; ++item) ++next[pass.digit(pass.keys[item])];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
    for (Row item = 0; item < items; ++item) {
      const Row place = next[pass.digit(pass.keys[item])]++;
      if (pass.keys_out != nullptr) pass.keys_out[place] = pass.keys[item];
      pass.values_out[place] = pass.values != nullptr ? pass.values[item] : item;
    }
  }

  void multiply(const MatrixProduct& product) override {
    multiply_plainly(product, *context().threads);
  }
  void sum_rows(const RowSums& sums) override { sum_rows_plainly(sums, *context().threads); }
  void sum_columns(const ColumnTerm& term, Row rows, int packs) override {
    sum_columns_on_cpu(term, rows, packs, *this);
  }

  void convolve(const ConvProblem& problem, const ConvPlan& /*plan*/) override {
    convolve_on_cpu(problem, *this);
  }

  Partials sum_outer_products(const OuterProblem& problem, const OuterPlan& /*plan*/) override {
    return sum_outer_products_on_cpu(problem, *this);
  }

 private:
  void run_step(const Step& step, std::int64_t items, int planes) override {
    run_on_cpu(step, items, planes, *context().threads);
  }
  void run_feature_step(const FeatureStep& step, std::int64_t items) override {
    run_on_cpu(step, items, *context().threads);
  }
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(Context context) {
  static const auto heap = std::make_shared<HeapAllocator>();
  if (context.allocator == nullptr) context.allocator = heap;
  if (context.threads == nullptr) context.threads = default_thread_pool();
  return std::make_unique<CpuBackend>(std::move(context));
}

}  // namespace voxact::detail
