#include <utility>

#include "maps/checked_map.h"
#include "maps/pair_list_steps.h"
#include "support/conv_case.h"

namespace voxact::test {
namespace {

using namespace detail;

class ListedPairs : public ConvRig {
 protected:
  std::vector<Pair> pairs_of(const PairsByOffset& lists) {
    std::vector<Pair> pairs(lists.offsets.places);
    backend_->download(pairs.data(), lists.pairs, pairs.size() * sizeof(Pair));
    return pairs;
  }
};

TEST_P(ListedPairs, AreThoseOfTheTableOnceEach) {
  const ConvCase made = make_case({.shape = {.size = 5, .stride = 2}, .cloud = {.points = 900}});
  const PairLists& lists = CheckedMap::of(made.map).pair_lists(*backend_);
  const std::vector<Pair> pairs = pairs_of(lists.view(*backend_));
  const Segments offsets = lists.host_offsets();
  Table table = table_of(made.map, made.output);
  for (Row offset = 0; offset < offsets.count; ++offset) {
    for (Row at = offsets.begin(offset); at < offsets.end(offset); ++at) {
      EXPECT_EQ(std::exchange(table[offset].at(pairs[at].output), -1), pairs[at].input);
    }
    EXPECT_THAT(table[offset], ::testing::Each(-1));
  }
}

TEST_P(ListedPairs, AreCheckedAgainstTheMap) {
  const ConvCase made = make_case({});
  const CheckedMap& map = CheckedMap::of(made.map);
  const PairsByOffset lists = map.pair_lists(*backend_).view(*backend_);
  const std::vector<Pair> good = pairs_of(lists);
  const auto first_broken = [&](Pair fourth) {
    std::vector<Pair> pairs = good;
    pairs[3] = fourth;
    const Buffer<Pair> copy = backend_->to_device(pairs);
    const auto broken = backend_->allocate_zeros<FirstBroken>(1);
    backend_->run(CheckListedPairs{map.layout(*backend_),
                                   {copy.data(), lists.offsets},
                                   lists.offsets.places,
                                   broken.data()},
                  lists.offsets.places);
    return fetch_first(broken.data(), *backend_).value_or(-1);
  };
  const auto [input, output] = good[3];
  EXPECT_EQ(first_broken(good[3]), -1);
  for (const Pair wrong : {good[2], Pair{input + 1, output}, Pair{kNoRow, output},
                           Pair{1 << 30, output}, Pair{input, -1}, Pair{input, 1 << 30}}) {
    EXPECT_EQ(first_broken(wrong), 3);
  }
}

VOXACT_ON_EACH_DEVICE(ListedPairs);

}  // namespace
}  // namespace voxact::test
