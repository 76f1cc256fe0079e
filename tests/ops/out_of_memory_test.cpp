#include <set>

#include "support/every_call.h"
#include "support/rig.h"

namespace voxact::test {
namespace {

using ::testing::IsSupersetOf;
using ::testing::MatchesRegex;

class Memory : public Rig {};

TEST_P(Memory, RunsOutAtEachAllocationOfATrainingStepAndComesBack) {
  const std::vector<double> expected = make_every_call(context_);
  const int allocations = -1 - allocator_.refuse_in;
  std::set<std::string> operations;
  for (int refused = 0; refused < allocations; ++refused) {
    allocator_.refuse_in = refused;
    try {
      make_every_call(context_);
      FAIL() << "allocation " << refused << " failed unnoticed";
    } catch (const OutOfMemory& error) {
      const std::string message = error.what();
      EXPECT_THAT(message,
                  MatchesRegex("[a-z_ ]+ wanted [1-9][0-9]* bytes on .*: refused by the test"));
      operations.insert(message.substr(0, message.find(" wanted")));
    }
    ASSERT_EQ(allocator_.live, 0) << refused;
    ASSERT_EQ(make_every_call(context_), expected) << refused;
  }
  EXPECT_THAT(operations, IsSupersetOf({"voxelize", "kernel_map", "conv", "input_gradient",
                                        "weight_gradient", "pool", "prune", "spmm"}));
}

TEST_P(Memory, ThatAnAllocatorRefusesInItsOwnWayIsReportedAlike) {
  struct Careless final : Allocator {
    std::shared_ptr<void> allocate(std::size_t /*bytes*/, Device /*device*/,
                                   void* /*stream*/) override {
      if (throws) throw std::bad_alloc();
      return nullptr;
    }
    bool throws = false;
  };
  const auto careless = std::make_shared<Careless>();
  context_.allocator = careless;
  for (const bool throws : {false, true}) {
    careless->throws = throws;
    EXPECT_THAT([&] { sites(on_a_line({0})); },
                fails_with<OutOfMemory>("coordinates wanted 1024 bytes", "out of memory"));
  }
}

VOXACT_ON_EACH_DEVICE(Memory);

}  // namespace
}  // namespace voxact::test
