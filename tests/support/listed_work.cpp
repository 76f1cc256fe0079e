#include "support/listed_work.h"

#include <algorithm>
#include <cstring>

#include "cpu/outer_products.h"
#include "maps/order_steps.h"
#include "ops/column_term.h"
#include "ops/conv_plan.h"
#include "ops/conv_problem.h"
#include "ops/outer_problem.h"

namespace voxact::test {

using namespace detail;

class ListedWork::Lister final : public Backend {
 public:
  Lister(const Context& context, ListedWork& list) : Backend(context), list_(list) {}

  [[nodiscard]] const DeviceTraits& traits() const override { return traits_; }
  std::unique_ptr<Fence> fence() override { return list_.fence(); }
  void upload(void* to, const void* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  void zero(void* memory, std::size_t bytes) override {
    add([=](Backend& cpu) { cpu.zero(memory, bytes); });
  }
  void inclusive_scan(Row* values, Row count) override {
    add([=](Backend& cpu) { cpu.inclusive_scan(values, count); });
  }
  void counting_pass(const CountingPass& pass) override {
    add([=](Backend& cpu) { cpu.counting_pass(pass); });
  }
  void keyed_counting_pass(const KeyRows& keying, const CountingPass& pass) override {
    run(keying, pass.capacity);
    counting_pass(pass);
  }
  void convolve(const ConvProblem& problem, const ConvPlan& plan) override {
    add([=](Backend& cpu) { cpu.convolve(problem, plan); });
  }
  void sum_columns(const ColumnTerm& term, Row rows, int packs) override {
    add([=](Backend& cpu) { cpu.sum_columns(term, rows, packs); });
  }
  Partials sum_outer_products(const OuterProblem& problem, const OuterPlan& /*plan*/) override {
    Partials partials = partials_on_cpu(problem, *this);
    add([=](Backend& cpu) { sum_outer_products_on_cpu(problem, partials, cpu); });
    return partials;
  }

  std::shared_ptr<Capture> start_capture() override { refuse(); }
  void copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) override { refuse(); }
  void download(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) override { refuse(); }
  void wait() override { refuse(); }
  void multiply(const MatrixProduct& /*product*/) override { refuse(); }
  void scatter_rows(const RowScatter& /*scatter*/) override { refuse(); }

 private:
  [[noreturn]] static void refuse() { throw std::logic_error("a model must not capture this"); }

  void add(Work work) { list_.nodes_.push_back({std::move(work), list_.add_node()}); }

  void run_step(const Step& step, std::int64_t items, int planes) override {
    std::vector<std::max_align_t> body(step.bytes / sizeof(std::max_align_t) + 1);
    std::memcpy(body.data(), step.body, step.bytes);
    add([=, &spy = list_.spy_](Backend& cpu) {
      const Step kept{step.kind, body.data(), step.bytes};
      cpu.run_step(kept, items, planes);
      spy(kept);
    });
  }

  ListedWork& list_;
  DeviceTraits traits_;
};

std::unique_ptr<Backend> ListedWork::backend(const Context& context) {
  Context complete = context;
  complete.allocator = make_cpu_backend(context)->context().allocator;
  return std::make_unique<Lister>(complete, *this);
}

void ListedWork::replay(Backend& backend) {
  std::vector<bool> done(nodes_.size());
  const auto is_done = [&](int node) { return done[node]; };
  for (std::size_t at = nodes_.size(); at-- > 0;) {
    const auto& [work, before] = nodes_[at];
    if (done[at] || !std::ranges::all_of(before, is_done)) continue;
    work(backend);
    done[at] = true;
    at = nodes_.size();
  }
}

}  // namespace voxact::test
