#include <numeric>
#include <random>

#include "support/rig.h"

namespace voxact::test {
namespace {

using detail::Row;

class Scan : public Rig {};

/// On a GPU a tile is 4,608 values. These are a block's one and two tiles, several blocks, and so
/// many that each again takes two tiles.
TEST_P(Scan, GivesTheRunningTotalAtEveryLength) {
  for (const Row count : {1, 4608, 4609, 9216, 9217, 100'000, 4'718'593}) {
    std::mt19937 random(count);
    std::vector<Row> values(count);
    for (Row& value : values) value = static_cast<Row>(random() % 100);
    const auto on_device = backend_->to_device(values);
    backend_->inclusive_scan(on_device.data(), count);
    std::inclusive_scan(values.begin(), values.end(), values.begin());
    EXPECT_TRUE(backend_->fetch_all(on_device) == values) << count << " values";
  }
}

VOXACT_ON_EACH_DEVICE(Scan);

}  // namespace
}  // namespace voxact::test
