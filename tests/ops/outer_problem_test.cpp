#include "ops/outer_problem.h"

#include <random>

#include "support/rig.h"

namespace voxact::test {
namespace {

using namespace detail;

TEST(PairChunks, WalkEachPairOnceUnderItsOwnOffset) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const Row length = PairWalk::kRun * (1 + trial % 5);
    std::vector<Row> starts(8);
    for (std::size_t offset = 1; offset < starts.size(); ++offset) {
      const std::array<Row, 3> sizes{0, 2 * length, static_cast<Row>(random() % 2000)};
      starts[offset] = starts[offset - 1] + sizes.at(random() % sizes.size());
    }
    const PairChunks chunks{{starts.data(), 7, starts.back(), starts.back()}, length};
    std::vector<int> visits(starts.back());
    for (Row chunk = 0; chunk < chunks.count(); ++chunk) {
      chunks.for_each_part(chunk, [&](Row slot, Row begin, Row end) {
        const Row offset = slot - chunk;
        const PairWalk walk = chunks.walk(offset, begin, end);
        for (Row at = 0; at < walk.count; ++at) {
          ASSERT_GE(walk[at], starts.at(offset));
          ASSERT_LT(walk[at], starts.at(offset + 1));
          ++visits[walk[at]];
        }
      });
    }
    ASSERT_THAT(visits, ::testing::Each(1)) << trial;
  }
}

}  // namespace
}  // namespace voxact::test
