// Faults planted where the sanitizers of this build must see them.
#include <gtest/gtest.h>

#include <cstdlib>
#include <limits>
#include <string_view>
#include <thread>

#include "core/backend.h"
#include "core/copy_steps.h"

namespace voxact::test {
namespace {

using namespace detail;

bool has(std::string_view sanitizer) {
  return std::string_view(VOXACT_SANITIZE).find(sanitizer) != std::string_view::npos;
}

/// The engine's own step, with none of the checks that come before it.
void copy_rows(const Buffer<Row>& from, const Buffer<Row>& to, std::int64_t rows) {
  make_backend({})->run(
      CopyMatrices{.from = {from.data(), DType::kInt32, 1}, .to = {to.data(), DType::kInt32, 1}},
      rows);
}

TEST(Sanitizers, SeeAReadPastABuffer) {
  if (!has("address")) GTEST_SKIP() << "built without AddressSanitizer";
  const auto backend = make_backend({});
  EXPECT_DEATH(copy_rows(backend->allocate_zeros<Row>(3), backend->allocate<Row>(4), 4),
               "heap-buffer-overflow");
}

TEST(Sanitizers, SeeAnOverflow) {
  if (!has("undefined")) GTEST_SKIP() << "built without UndefinedBehaviorSanitizer";
  const volatile Row most = std::numeric_limits<Row>::max();
  EXPECT_DEATH(std::quick_exit(round_up(Row{most}, 128)), "signed integer overflow");
}

TEST(Sanitizers, SeeARace) {
  if (!has("thread")) GTEST_SKIP() << "built without ThreadSanitizer";
  // It lets no child start a thread if the parent has the pool's.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const Buffer<Row> shared = make_backend({})->allocate_zeros<Row>(1);
  const auto race = [&] {
    const std::jthread other([&] { *shared.data() = 1; });
    *shared.data() = 2;
  };
  EXPECT_DEATH(race(), "data race");
}

}  // namespace
}  // namespace voxact::test
