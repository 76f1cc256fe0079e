#include "ops/outer_problem.h"

#include <random>

#include "ops/pair_sweep.h"
#include "support/rig.h"

namespace voxact::test {
namespace {

using namespace detail;

TEST(PairChunks, SweepEachPairOnceUnderItsOwnOffset) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const Row length = PairSweep::kRun * (1 + trial % 40);
    std::vector<Row> starts(8);
    for (std::size_t offset = 1; offset < starts.size(); ++offset) {
      const std::array<Row, 3> sizes{0, 2 * length, static_cast<Row>(random() % (5 * length))};
      starts[offset] = starts[offset - 1] + sizes.at(random() % sizes.size());
    }
    const PairChunks chunks{{starts.data(), 7, starts.back(), starts.back()}, length};
    std::vector<int> visits(starts.back());
    for (Row chunk = 0; chunk < chunks.count(); ++chunk) {
      chunks.for_each_part(chunk, [&](Row slot, Row begin, Row end) {
        const Row offset = slot - chunk;
        const PairSweep sweep(chunks, offset, begin, end);
        for (Row at = 0; at < sweep.count(); ++at) {
          ASSERT_GE(sweep[at], starts.at(offset));
          ASSERT_LT(sweep[at], starts.at(offset + 1));
          ++visits[sweep[at]];
        }
      });
    }
    ASSERT_THAT(visits, ::testing::Each(1)) << trial;
  }
}

TEST(PairChunks, SpreadEachWholeChunkOverAllOfItsOffset) {
  constexpr Row kLength = 300'000 * PairSweep::kRun;
  const std::array<Row, 3> starts{0, kLength / 3, 100 * kLength + kLength / 2};
  const PairChunks chunks{{starts.data(), 2, starts.back(), starts.back()}, kLength};
  const PairSweep whole(chunks, 1, 50 * kLength, 51 * kLength);
  const PairSweep head(chunks, 1, starts[1], kLength);
  EXPECT_LT(whole[0] - starts[1], kLength / 50);
  EXPECT_GT(whole[kLength - 1], starts[2] - kLength / 50);
  EXPECT_EQ(head[head.count() - 1], starts[2] - 1);
}

}  // namespace
}  // namespace voxact::test
