#include "core/backend.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <numeric>

#include "cpu/convolution.h"
#include "cpu/outer_products.h"
#include "cpu/plain_algebra.h"
#include "cpu/steps.h"
#include "maps/order_steps.h"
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

constinit HeapAllocator heap;

/// Work on the CPU is done when its call returns.
class NoFence final : public Fence {
 public:
  void admit(const Backend& /*reader*/, bool /*finished*/) override {}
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
  void wait() override {}
  std::unique_ptr<Fence> fence() override { return std::make_unique<NoFence>(); }
  std::shared_ptr<Capture> start_capture() override { return nullptr; }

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

  void keyed_counting_pass(const KeyRows& keying, const CountingPass& pass) override {
    run(keying, pass.capacity);
    counting_pass(pass);
  }

  void multiply(const MatrixProduct& product) override {
    multiply_plainly(product, *context().threads);
  }
  void scatter_rows(const RowScatter& scatter) override {
    scatter_rows_plainly(scatter, *context().threads);
  }
  void sum_columns(const ColumnTerm& term, Row rows, int packs) override {
    sum_columns_on_cpu(term, rows, packs, *this);
  }

  void convolve(const ConvProblem& problem, const ConvPlan& /*plan*/) override {
    convolve_on_cpu(problem, *this);
  }

  Partials sum_outer_products(const OuterProblem& problem, const OuterPlan& /*plan*/) override {
    Partials partials = partials_on_cpu(problem, *this);
    sum_outer_products_on_cpu(problem, partials, *this);
    return partials;
  }

  void run_step(const Step& step, std::int64_t items, int planes) override {
    for (const auto list : {run_on_cpu, run_feature_step_on_cpu, run_norm_step_on_cpu,
                            run_function_step_on_cpu, run_row_step_on_cpu, run_grid_step_on_cpu}) {
      if (list(step, items, planes, *context().threads)) return;
    }
    fail_unlisted_step();
  }
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(Context context) {
  if (context.allocator == nullptr) context.allocator = unowned(heap);
  if (context.threads == nullptr) context.threads = default_thread_pool();
  return std::make_unique<CpuBackend>(std::move(context));
}

}  // namespace voxact::detail
